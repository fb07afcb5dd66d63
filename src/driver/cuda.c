#include "driver/cuda.h"

#include <pthread.h>

#include "base/error.h"
#include "os/system.h"

static struct {
    tl_cuda functions;
    int count;
    pid_t process;
    tl_error failure;
} driver;

static const char *explain(tl_cuda_result result) {
    const char *text = NULL;
    return driver.functions.explain(result, &text) == 0 && text ? text : "an unknown error";
}

static void start(void) {
    static const char *const files[] = {"libcuda.so.1", NULL};
    static const char *const symbols[] = {TL_CUDA_FUNCTIONS(TL_NAME_SYMBOL) NULL};
    static const char *const newer[] = {TL_CUDA_NEWER_FUNCTIONS(TL_NAME_SYMBOL) NULL};
    driver.process = tl_sys_process();
    if (tl_library_bind(files, symbols, &driver.functions,
                        "a GPU needs NVIDIA's driver, and a container needs --gpus",
                        &driver.failure) != TL_OK)
        return;
    tl_library_bind(files, newer, &driver.functions.export_range, "", NULL);
    tl_cuda_result result = driver.functions.init(0);
    if (result == 0)
        result = driver.functions.count_devices(&driver.count);
    if (result != 0)
        tl_error_set(&driver.failure, TL_ERROR_UNSUPPORTED, "the CUDA driver does not start: %s",
                     explain(result));
}

tl_status tl_cuda_start(const tl_cuda **cuda, int *count, tl_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    if (driver.failure.status != TL_OK)
        return tl_fail_as(error, &driver.failure);
    if (driver.process != tl_sys_process())
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "CUDA does not work after a fork; spawn the process instead");
    *cuda = &driver.functions;
    *count = driver.count;
    return TL_OK;
}

tl_status tl_cuda_check(tl_cuda_result result, int number, const char *action, tl_error *error) {
    if (result == 0)
        return TL_OK;
    tl_status status = result == TL_CUDA_ERROR_OUT_OF_MEMORY ? TL_ERROR_MEMORY : TL_ERROR_IO;
    return TL_FAIL(error, status, "cuda:%d: cannot %s: %s", number, action, explain(result));
}
