/* gpu_load first|second|link MODEL PREPARE...
 *
 * Runs the PREPARE command, and prints the seconds that a load to cuda:0 then takes. A second load
 * shares its context with an earlier one. The link is the ceiling for both: as many bytes, uploaded
 * from memory that is already pinned into memory that is already allocated. */
#include <string.h>

#include <tensorlift/tensorlift.h>

#include "bench.h"
#include "driver/cuda.h"

#define UPLOAD_SIZE ((size_t)64 << 20)

static tl_error error;

static double load(const char *path, tl_context *context) {
    tl_load_options options = {
        .struct_size = sizeof options, .device = {TL_DEVICE_CUDA, 0}, .context = context};
    tl_model *model = NULL;
    tl_tensors *tensors = NULL;
    double start = seconds_now();
    require(tl_model_open(path, NULL, &model, &error) == TL_OK &&
                tl_load(model, &options, &tensors, &error) == TL_OK,
            error.message);
    double seconds = seconds_now() - start;
    tl_tensors_free(tensors);
    tl_model_close(model);
    return seconds;
}

static double upload(const tl_cuda *cuda, const char *path) {
    tl_model *model = NULL;
    require(tl_model_open(path, NULL, &model, &error) == TL_OK, error.message);
    size_t size = tl_model_shard(model, 0)->size;
    tl_model_close(model);
    char *host = memset(map_huge_pages(UPLOAD_SIZE), 1, UPLOAD_SIZE);
    tl_cuda_address device = 0;
    require(cuda->pin(host, UPLOAD_SIZE, TL_CU_MEMHOSTREGISTER_PORTABLE) == 0 &&
                cuda->allocate(&device, size) == 0,
            "allocate");
    double seconds = 0;
    for (int round = 0; round < 2; round++) { /* The first wakes the link up. */
        double start = seconds_now();
        for (size_t at = 0; at < size; at += UPLOAD_SIZE) {
            size_t some = size - at < UPLOAD_SIZE ? size - at : UPLOAD_SIZE;
            require(cuda->upload(device + at, host, some, NULL) == 0, "upload");
        }
        require(cuda->await_stream(NULL) == 0, "wait for the uploads");
        seconds = seconds_now() - start;
    }
    require(cuda->unpin(host) == 0 && cuda->deallocate(device) == 0, "free");
    return seconds;
}

/* As in a program that has used its GPU before it loads. */
static const tl_cuda *start_gpu(void) {
    const tl_cuda *cuda = NULL;
    tl_cuda_context context = NULL;
    int count = 0;
    int device = 0;
    require(tl_cuda_start(&cuda, &count, &error) == TL_OK, error.message);
    require(cuda->get_device(&device, 0) == 0 && cuda->retain_context(&context, device) == 0 &&
                cuda->push_context(context) == 0,
            "start cuda:0");
    return cuda;
}

int main(int argc, char **argv) {
    require(argc > 3, "usage: gpu_load first|second|link MODEL PREPARE...");
    const tl_cuda *cuda = start_gpu();
    /* The PREPARE command may take longer than a context waits by default. */
    tl_context_options options = {.struct_size = sizeof options, .idle_ms = 60000};
    tl_context *context = NULL;
    require(tl_context_open(&options, &context, &error) == TL_OK, error.message);
    if (strcmp(argv[1], "second") == 0)
        load(argv[2], context);
    run_command(argv + 3);
    double seconds = strcmp(argv[1], "link") == 0 ? upload(cuda, argv[2]) : load(argv[2], context);
    printf("{\"seconds\": %.6f}\n", seconds);
    tl_context_close(context);
    return 0;
}
