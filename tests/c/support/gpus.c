#include "gpus.h"

#include <dlfcn.h>

#include "driver/cufile.h"
#include "load/tensor.h"
#include "memory/device.h"

standin_state *fake;
tl_engine gpu_engines[2] = {TL_ENGINE_AUTO, TL_ENGINE_CUFILE};

void write_harmless_system(void) {
    write_text("root/proc/modules", "");
    write_text("root/run/udev", "");
    seam.system_root = "root";
    setenv("CUFILE_ENV_PATH_JSON", "cufile.json", true);
}

/* Once they are loaded, the library finds the stand-ins by their names. */
bool use_standins(void) {
    void *cuda = dlopen(STANDINS "/libcuda.so.1", RTLD_NOW);
    if (!cuda || !dlopen(STANDINS "/libcufile.so.0", RTLD_NOW))
        return false;
    fake = dlsym(cuda, "standin");
    *fake = (standin_state){0};
    write_harmless_system();
    return true;
}

int enter_gpu(void **state) {
    return enter_scratch(state) == 0 && (getenv("TENSORLIFT_REAL_GPU") || use_standins()) ? 0 : -1;
}

int leave_gpu(void **state) {
    bool is_clean = !fake || (!fake->violation && fake->held == 0);
    if (!is_clean)
        print_error("the drivers still hold %ld things\n", fake->held);
    return leave_scratch(state) == 0 && is_clean ? 0 : -1;
}

tl_load_options gpu_options(void **state) {
    tl_engine engine = *(const tl_engine *)*state;
    if (engine == TL_ENGINE_CUFILE && tl_cufile_start(&error) != TL_OK) {
        print_message("skipped: %s\n", error.message);
        skip();
    }
    return (tl_load_options){
        .struct_size = sizeof(tl_load_options), .engine = engine, .device = GPU};
}

void need_standin(void) {
    if (!fake) {
        print_message("skipped: it needs the stand-in driver\n");
        skip();
    }
}

unsigned char *fetch(const tl_tensor *tensor) {
    size_t size = tl_tensor_describe(tensor)->size;
    unsigned char *bytes = malloc(size + 1);
    if (tensor->gpu)
        assert_ok(tl_copy_to_host(tensor->gpu, bytes, tensor->data, size, NULL, &error));
    else
        memcpy(bytes, tl_tensor_data(tensor), size);
    return bytes;
}
