#include "memory/device.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "driver/cufile.h"
#include "memory/copy_stream.h"

static void detach(tl_buffer *buffer) {
    if (buffer->is_registered) {
        tl_cuda_result entered = tl_gpu_enter(buffer->gpu);
        tl_cufile_drop_buffer(buffer->data);
        tl_gpu_leave(buffer->gpu, entered);
    }
    if (buffer->pinned_by)
        tl_gpu_unpin(buffer->pinned_by, buffer->data);
    if (buffer->allocation)
        tl_gpu_free(buffer->gpu, buffer->allocation);
}

/* Pinning our own huge pages is many times quicker than having the driver allocate. The faults come
 * first, so that they do not run under the driver's lock. */
tl_status tl_buffer_create_pinned(const tl_gpu *gpu, size_t size, tl_buffer **buffer,
                                  tl_error *error) {
    tl_status status = tl_buffer_allocate_host(size, buffer, error);
    if (status != TL_OK)
        return status;
    if (gpu->node)
        tl_sys_prefer_node((*buffer)->data, size, gpu->node->number);
    tl_prefault((*buffer)->data, size);
    if (tl_gpu_pin(gpu, (*buffer)->data, size))
        (*buffer)->pinned_by = gpu;
    (*buffer)->detach = detach;
    return TL_OK;
}

tl_status tl_buffer_create_on(const tl_gpu *gpu, size_t size, size_t alignment, tl_buffer **buffer,
                              tl_error *error) {
    *buffer = NULL;
    unsigned char *data = NULL;
    size_t slack = alignment > TL_GPU_ALIGNMENT ? alignment - TL_GPU_ALIGNMENT : 0;
    tl_status status = tl_gpu_allocate(gpu, size + slack, &data, error);
    if (status != TL_OK)
        return status;
    status = tl_buffer_wrap_host(tl_address_up(data, alignment), size, buffer, error);
    if (status != TL_OK) {
        tl_gpu_free(gpu, data);
        return status;
    }
    (*buffer)->gpu = gpu;
    (*buffer)->allocation = data;
    (*buffer)->detach = detach;
    return TL_OK;
}

static tl_status clear(const tl_buffer *buffer, tl_error *error) {
    tl_copy_streams *streams = NULL;
    tl_status status = tl_copy_streams_follow(&streams, NULL, buffer->gpu, NULL, error);
    if (status == TL_OK) {
        tl_batch batch = tl_batch_begin(streams);
        tl_batch_clear(&batch, buffer->data, buffer->size);
        status = tl_batch_end(&batch, error);
    }
    tl_copy_streams_close(streams, NULL);
    return status;
}

tl_status tl_buffer_allocate(tl_device device, size_t size, tl_buffer **buffer, tl_error *error) {
    if (!buffer)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_buffer_allocate needs an output");
    *buffer = NULL;
    const tl_gpu *gpu = NULL;
    tl_status status = tl_gpu_find(device, &gpu, error);
    if (status != TL_OK || !gpu)
        return status == TL_OK ? tl_buffer_allocate_host(size, buffer, error) : status;
    status = tl_buffer_create_on(gpu, size, TL_GPU_ALIGNMENT, buffer, error);
    if (status == TL_OK && (status = clear(*buffer, error)) != TL_OK) {
        tl_buffer_release(*buffer);
        *buffer = NULL;
    }
    return status;
}

tl_status tl_buffer_wrap(tl_device device, void *data, size_t size, tl_buffer **buffer,
                         tl_error *error) {
    if (buffer)
        *buffer = NULL;
    if (!buffer || (!data && size > 0))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_buffer_wrap needs memory and an output");
    const tl_gpu *gpu = NULL;
    tl_status status = tl_gpu_find(device, &gpu, error);
    if (gpu)
        status = tl_gpu_check_range(gpu, data, size, error);
    if (status == TL_OK)
        status = tl_buffer_wrap_host(data, size, buffer, error);
    if (status == TL_OK)
        (*buffer)->gpu = gpu;
    return status;
}

tl_device tl_buffer_device(const tl_buffer *buffer) {
    return tl_device_of(buffer->gpu);
}

tl_status tl_buffer_register_cufile(tl_buffer *buffer, tl_error *error) {
    if (!buffer)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_buffer_register_cufile needs a buffer");
    if (buffer->is_registered || buffer->size == 0)
        return TL_OK;
    tl_status status = tl_cufile_start(error);
    if (status != TL_OK)
        return status;
    tl_cuda_result entered = tl_gpu_enter(buffer->gpu);
    int code = entered ? 0 : tl_cufile_add_buffer(buffer->data, buffer->size);
    tl_gpu_leave(buffer->gpu, entered);
    if (entered && buffer->gpu)
        return tl_cuda_check(entered, buffer->gpu->number, "register a buffer", error);
    buffer->detach = detach;
    buffer->is_registered = code == 0;
    buffer->was_refused = code != 0;
    if (code == 0)
        return TL_OK;
    const char *refusal = tl_cufile_refusal(code);
    return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "cannot register a buffer: %s (error %d)",
                   refusal ? refusal : "cuFile failed", code);
}

tl_status tl_copy_to_host(const tl_gpu *gpu, void *to, const void *from, size_t size,
                          void *cuda_stream, tl_error *error) {
    tl_copy_streams *streams = NULL;
    tl_status status = tl_copy_streams_follow(&streams, NULL, gpu, cuda_stream, error);
    if (status == TL_OK) {
        tl_batch batch = tl_batch_begin(streams);
        tl_batch_download(&batch, to, from, size);
        status = tl_batch_end(&batch, error);
    }
    tl_copy_streams_close(streams, NULL);
    return status;
}
