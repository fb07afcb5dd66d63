/* Blocking reads through cuFile, which reaches GPU memory as well as the host's. It takes one range
 * at a time. */
#include "driver/cufile.h"
#include "source/file/engines.h"
#include "source/file/resume.h"
#include "source/file/state.h"

/* cuFile knows a registered buffer by its base alone. */
static const unsigned char *base_of(const tl_read *read, const struct iovec *vector) {
    for (size_t i = 0; i < sizeof read->buffers / sizeof *read->buffers; i++) {
        const tl_buffer *buffer = read->buffers[i];
        if (buffer && buffer->is_registered && vector->iov_len <= buffer->size &&
            (uintptr_t)vector->iov_base - (uintptr_t)buffer->data <= buffer->size - vector->iov_len)
            return buffer->data;
    }
    return vector->iov_base;
}

static void transfer(tl_read *read) {
    void *cufile = ((const tl_file_handle *)read->handle)->cufile;
    ssize_t result = 0;
    do {
        const struct iovec *vector = NULL;
        tl_read_remainder(read, &vector);
        const unsigned char *base = base_of(read, vector);
        result = tl_cufile_transfer(cufile, false, base,
                                    (size_t)((const unsigned char *)vector->iov_base - base),
                                    vector->iov_len, read->offset + read->done);
    } while (!tl_read_advance(read, result));
}

/* Staging that is pinned will be used again and again, so it is worth registering too. */
static bool submit(tl_read *read) {
    const tl_gpu *gpu =
        read->buffers[0] && read->buffers[0]->gpu ? read->buffers[0]->gpu : read->strategy->gpu;
    tl_buffer *staging = read->buffers[1];
    tl_cuda_result entered = tl_gpu_enter(gpu);
    if (entered != 0) {
        read->status = tl_cuda_check(entered, gpu->number, "read", read->failure);
        return true;
    }
    if (staging && staging->pinned_by && !staging->was_refused)
        tl_buffer_register_cufile(staging, NULL);
    transfer(read);
    tl_gpu_leave(gpu, entered);
    return true;
}

const tl_engine_ops tl_cufile_engine = {.submit = submit};
