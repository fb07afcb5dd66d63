#include "memory/destination.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "memory/device.h"
#include "os/machine.h"

/* Below this size, a buffer is not worth a mapping of its own. */
#define SMALL_BUFFER (64 * TL_KIB)

static tl_status allocate_on_host(const tl_destination *destination, size_t size, size_t alignment,
                                  bool is_brief, tl_buffer **buffer, tl_error *error) {
    (void)destination;
    return size < SMALL_BUFFER || is_brief
               ? tl_buffer_create(size, tl_max(alignment, 64), buffer, error)
               : tl_buffer_allocate_host(size, buffer, error);
}

/* The kernel would grant the address space, and kill the process when the bytes arrive. */
static tl_status check_room_on_host(const tl_destination *destination, uint64_t size,
                                    tl_error *error) {
    (void)destination;
    uint64_t usable = size > 64 * TL_MIB ? tl_usable_memory() : UINT64_MAX;
    if (size <= usable)
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_MEMORY,
                   "the tensors need %" PRIu64 " MB of memory, and this process can have "
                   "%" PRIu64 " MB; load fewer of them, or stream them under a budget",
                   size / 1000000, usable / 1000000);
}

static const tl_destination_ops host = {
    .is_addressable = true,
    .alignment = 64,
    .allocate = allocate_on_host,
    .check_room = check_room_on_host,
};

static tl_status allocate_on_gpu(const tl_destination *destination, size_t size, size_t alignment,
                                 bool is_brief, tl_buffer **buffer, tl_error *error) {
    (void)is_brief;
    return tl_buffer_create_on(destination->gpu, size, tl_max(alignment, 1), buffer, error);
}

static tl_status check_room_on_gpu(const tl_destination *destination, uint64_t size,
                                   tl_error *error) {
    return tl_gpu_check_room(destination->gpu, size, error);
}

static tl_status follow(tl_destination *destination, void *callers_stream, bool waits,
                        tl_error *error) {
    tl_copy_stream *stream = &destination->copy_stream;
    tl_status status = tl_copy_stream_follow(stream, destination->gpu, callers_stream, error);
    return status == TL_OK && waits ? tl_copy_stream_catch_up(stream, error) : status;
}

static void upload(tl_writes *writes, void *to, const void *from, size_t size) {
    if (!writes->is_pending)
        writes->batch = tl_batch_begin(&writes->destination->copy_stream);
    writes->is_pending = true;
    tl_batch_upload(&writes->batch, to, from, size);
}

static void submit(tl_writes *writes) {
    tl_batch_submit(&writes->batch);
}

static bool is_done(const tl_writes *writes) {
    return tl_batch_is_done(&writes->batch);
}

static tl_status finish(tl_writes *writes, tl_error *error) {
    writes->is_pending = false;
    return tl_batch_finish(&writes->batch, error);
}

static const tl_destination_ops cuda = {
    .commits_memory = true,
    .alignment = TL_GPU_ALIGNMENT,
    .allocate = allocate_on_gpu,
    .check_room = check_room_on_gpu,
    .follow = follow,
    .write = upload,
    .submit = submit,
    .is_done = is_done,
    .finish = finish,
};

tl_destination tl_destination_on(const tl_gpu *gpu) {
    return (tl_destination){gpu ? &cuda : &host, .gpu = gpu};
}

void tl_destination_close(tl_destination *destination) {
    tl_copy_stream_close(&destination->copy_stream);
}
