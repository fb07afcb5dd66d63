/* Copies to and from a GPU, on a stream of our own. Threads share a copy stream, and each waits for
 * just its own batch of copies while the others read or write. */
#ifndef TL_MEMORY_COPY_STREAM_H
#define TL_MEMORY_COPY_STREAM_H

#include "memory/gpu.h"

/* It starts zeroed. */
typedef struct tl_copy_stream {
    const tl_gpu *gpu;
    tl_cuda_stream stream;
} tl_copy_stream;

/* Opens the copy stream if need be, and has its later copies wait for what the caller has queued.
 */
tl_status tl_copy_stream_follow(tl_copy_stream *copy_stream, const tl_gpu *gpu,
                                void *callers_stream, tl_error *error);

/* Waits for that work itself, for transfers that take no copy stream. */
tl_status tl_copy_stream_catch_up(const tl_copy_stream *copy_stream, tl_error *error);
void tl_copy_stream_close(tl_copy_stream *copy_stream);

/* One thread's copies, with the context current. The first failure sticks. */
typedef struct tl_batch {
    const tl_copy_stream *copy_stream;
    tl_cuda_result entered;
    tl_cuda_result result;
    tl_cuda_event event; /* After the last copy. */
} tl_batch;

tl_batch tl_batch_begin(const tl_copy_stream *copy_stream);

/* A range on the GPU lies within one allocation. */
void tl_batch_upload(tl_batch *batch, void *to, const void *from, size_t size);
void tl_batch_download(tl_batch *batch, void *to, const void *from, size_t size);
void tl_batch_clear(tl_batch *batch, void *to, size_t size);

/* Ends the queueing, and leaves the context. The thread may start other batches then. */
void tl_batch_submit(tl_batch *batch);

/* For one that was submitted: whether finishing it would return at once. */
bool tl_batch_is_done(const tl_batch *batch);

/* These return with no copy of the batch in flight, after a failure too. The first lets it go on,
 * the second ends one that was submitted, and the third one that was not. */
void tl_batch_wait(tl_batch *batch);
tl_status tl_batch_finish(tl_batch *batch, tl_error *error);
tl_status tl_batch_end(tl_batch *batch, tl_error *error);

#endif
