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
    alignment = tl_max(alignment, 64);
    if (is_brief)
        return tl_buffer_recycle(destination->context, size, alignment, buffer, error);
    return size < SMALL_BUFFER ? tl_buffer_create(size, alignment, buffer, error)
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

static tl_status follow(tl_destination *destination, bool waits, tl_error *error) {
    tl_status status = tl_copy_streams_follow(&destination->copy_streams, destination->context,
                                              destination->gpu, destination->callers_stream, error);
    return status == TL_OK && waits ? tl_copy_streams_catch_up(destination->copy_streams, error)
                                    : status;
}

static void upload(tl_writes *writes, const tl_rows *rows) {
    if (!writes->is_pending)
        writes->batch = tl_batch_begin(writes->destination->copy_streams);
    writes->is_pending = true;
    tl_batch_upload(&writes->batch, rows);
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

void tl_destination_init(tl_destination *destination, const tl_gpu *gpu, tl_context *context) {
    *destination =
        (tl_destination){gpu ? &cuda : &host, .context = context, gpu, gpu ? gpu->node : NULL};
    tl_staging_init(&destination->staging, context, TL_STAGING_BYTES);
}

void tl_destination_fit_staging(tl_destination *destination, tl_staging_need need) {
    need.gpu = destination->gpu;
    tl_staging_fit(&destination->staging, need);
}

void tl_destination_close(tl_destination *destination) {
    tl_copy_streams_close(destination->copy_streams, destination->context);
    tl_staging_free(&destination->staging);
}
