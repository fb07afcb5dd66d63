#include "memory/gpu.h"

#include <inttypes.h>
#include <pthread.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "os/system.h"

/* Making a primary context takes a third of a second, so it is kept, as CUDA's runtime keeps it. */
static tl_gpu gpus[TL_MOST_GPUS];
static tl_node nodes[TL_MOST_GPUS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static tl_cuda_result open_gpu(tl_gpu *gpu, tl_gpu found) {
    int device = 0;
    tl_cuda_result result = found.cuda->get_device(&device, found.number);
    if (result == 0)
        result = found.cuda->name_device(found.name, sizeof found.name, device);
    if (result == 0)
        result = found.cuda->retain_context(&found.context, device);
    char address[32];
    if (result == 0 && found.cuda->locate_device(address, sizeof address, device) == 0 &&
        tl_find_pci_node(address, &nodes[found.number]))
        found.node = &nodes[found.number];
    if (result == 0)
        *gpu = found;
    return result;
}

tl_status tl_gpu_find(tl_device device, const tl_gpu **gpu, tl_error *error) {
    *gpu = NULL;
    if (device.kind == TL_DEVICE_CPU && device.number == 0)
        return TL_OK;
    if (device.kind != TL_DEVICE_CUDA || device.number < 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "unknown kind or number of device");
    tl_gpu found = {.number = device.number};
    tl_error cause;
    if (tl_cuda_start(&found.cuda, &found.count, &cause) != TL_OK)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "cuda:%d: %s", device.number, cause.message);
    if (device.number >= found.count || device.number >= TL_MOST_GPUS)
        return TL_FAIL(error, TL_ERROR_NOT_FOUND,
                       "cuda:%d: there is no such GPU; this process sees %d", device.number,
                       found.count);
    tl_gpu *kept = &gpus[device.number];
    pthread_mutex_lock(&lock);
    tl_cuda_result result = kept->cuda ? 0 : open_gpu(kept, found);
    pthread_mutex_unlock(&lock);
    *gpu = result == 0 ? kept : NULL;
    return tl_cuda_check(result, device.number, "open the GPU", error);
}

tl_cuda_result tl_gpu_enter(const tl_gpu *gpu) {
    return gpu ? gpu->cuda->push_context(gpu->context) : 0;
}

void tl_gpu_leave(const tl_gpu *gpu, tl_cuda_result entered) {
    tl_cuda_context popped = NULL;
    if (gpu && entered == 0)
        gpu->cuda->pop_context(&popped);
}

tl_gpu_cleanup tl_gpu_begin_cleanup(const tl_gpu *gpu) {
    tl_gpu_cleanup cleanup = {tl_gpu_enter(gpu), .capture_mode = TL_CU_STREAM_CAPTURE_MODE_RELAXED};
    cleanup.relaxed = gpu->cuda->swap_capture_mode(&cleanup.capture_mode);
    return cleanup;
}

void tl_gpu_end_cleanup(const tl_gpu *gpu, tl_gpu_cleanup cleanup) {
    if (cleanup.relaxed == 0)
        gpu->cuda->swap_capture_mode(&cleanup.capture_mode);
    tl_gpu_leave(gpu, cleanup.entered);
}

tl_status tl_gpu_check_room(const tl_gpu *gpu, uint64_t size, tl_error *error) {
    size_t available = 0;
    size_t total = 0;
    tl_cuda_result entered = tl_gpu_enter(gpu);
    tl_cuda_result result = entered ? entered : gpu->cuda->measure_memory(&available, &total);
    tl_gpu_leave(gpu, entered);
    if (result != 0 || size <= available)
        return tl_cuda_check(result, gpu->number, "measure its memory", error);
    return TL_FAIL(error, TL_ERROR_MEMORY,
                   "cuda:%d: out of memory: %" PRIu64 " MB are needed, and %zu of %zu MB are free",
                   gpu->number, (size - 1) / 1000000 + 1, available / 1000000, total / 1000000);
}

static bool is_on(const tl_gpu *gpu, uintptr_t address) {
    int number = -1;
    return gpu->cuda->ask_pointer(&number, TL_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address) == 0 &&
           number == gpu->number;
}

tl_status tl_gpu_check_range(const tl_gpu *gpu, const void *data, size_t size, tl_error *error) {
    if (size == 0 || (is_on(gpu, (uintptr_t)data) && is_on(gpu, (uintptr_t)data + size - 1)))
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_ARGUMENT, "cuda:%d: the %zu bytes at %p are not its memory",
                   gpu->number, size, data);
}

tl_status tl_gpu_allocate(const tl_gpu *gpu, size_t size, unsigned char **data, tl_error *error) {
    tl_cuda_address address = 0;
    tl_cuda_result entered = tl_gpu_enter(gpu);
    tl_cuda_result result = entered ? entered : gpu->cuda->allocate(&address, size ? size : 1);
    tl_gpu_leave(gpu, entered);
    *data = (unsigned char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    if (result == TL_CUDA_ERROR_OUT_OF_MEMORY &&
        tl_gpu_check_room(gpu, size, error) == TL_ERROR_MEMORY)
        return TL_ERROR_MEMORY;
    return tl_cuda_check(result, gpu->number, "allocate memory", error);
}

/* What is being given back is tried even without the context, since there is no other way. */

void tl_gpu_free(const tl_gpu *gpu, void *data) {
    tl_cuda_result entered = tl_gpu_enter(gpu);
    gpu->cuda->deallocate((uintptr_t)data);
    tl_gpu_leave(gpu, entered);
}

bool tl_gpu_pin(const tl_gpu *gpu, void *data, size_t size) {
    tl_cuda_result entered = tl_gpu_enter(gpu);
    bool is_pinned =
        entered == 0 && gpu->cuda->pin(data, size, TL_CU_MEMHOSTREGISTER_PORTABLE) == 0;
    tl_gpu_leave(gpu, entered);
    return is_pinned;
}

void tl_gpu_unpin(const tl_gpu *gpu, void *data) {
    tl_gpu_cleanup cleanup = tl_gpu_begin_cleanup(gpu);
    gpu->cuda->unpin(data);
    tl_gpu_end_cleanup(gpu, cleanup);
}

int tl_gpu_export(const tl_gpu *gpu, void *data, size_t size) {
    uintptr_t begin = tl_round_down((uintptr_t)data, tl_sys_page_size());
    uintptr_t end = tl_round_up((uintptr_t)data + size, tl_sys_page_size());
    int descriptor = -1;
    tl_cuda_result entered = tl_gpu_enter(gpu);
    bool works = entered == 0 && gpu->cuda->export_range &&
                 gpu->cuda->export_range(&descriptor, begin, end - begin,
                                         TL_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) == 0;
    tl_gpu_leave(gpu, entered);
    return works ? descriptor : -1;
}
