/* Blocking reads through cuFile, which reaches GPU memory as well as the host's. It takes one range
 * at a time. */
#include "driver/cufile.h"
#include "memory/buffer.h"
#include "source/engine.h"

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

static bool submit(tl_queue *queue, tl_read *read) {
    (void)queue;
    ssize_t result = 0;
    do {
        const struct iovec *vector = NULL;
        tl_read_remainder(read, &vector);
        const unsigned char *base = base_of(read, vector);
        result = tl_cufile_transfer(read->cufile, false, base,
                                    (size_t)((const unsigned char *)vector->iov_base - base),
                                    vector->iov_len, read->offset + read->done);
    } while (!tl_read_advance(read, result));
    return true;
}

const tl_engine_ops tl_cufile_engine = {.submit = submit};
