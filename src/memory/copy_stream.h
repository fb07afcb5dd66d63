/* Copies to and from a GPU, on streams of our own. Threads share those, and each waits for just its
 * own batch of copies while the others read or write. */
#ifndef TL_MEMORY_COPY_STREAM_H
#define TL_MEMORY_COPY_STREAM_H

#include <stdatomic.h>

#include "memory/gpu.h"
#include "os/context.h"

enum {
    /* Batches take them in turn, so that one that has many small copies holds few others up. */
    TL_COPY_STREAMS = 4
};

typedef struct tl_copy_streams {
    tl_resource resource; /* Its capacity is the number of streams. */
    const tl_gpu *gpu;
    tl_cuda_stream streams[TL_COPY_STREAMS];
    atomic_size_t batches;
    atomic_bool has_failed;
    pthread_mutex_t lock; /* Guards the events, which are not in use. */
    size_t event_count;
    tl_cuda_event events[256];
} tl_copy_streams;

/* Has later copies wait for what the caller has queued. If `*streams` is NULL, it first gets
 * streams from the context or new ones. Close them after a failure too. */
tl_status tl_copy_streams_follow(tl_copy_streams **streams, tl_context *context, const tl_gpu *gpu,
                                 void *callers_stream, tl_error *error);

/* Waits for that work itself, for transfers that take no copy stream. */
tl_status tl_copy_streams_catch_up(tl_copy_streams *streams, tl_error *error);

/* With no batch in flight. It accepts NULL. */
void tl_copy_streams_close(tl_copy_streams *streams, tl_context *context);

/* One thread's copies, with the GPU's context current. The first failure sticks. */
typedef struct tl_batch {
    tl_copy_streams *streams;
    tl_cuda_stream stream;
    tl_cuda_result entered;
    tl_cuda_result result;
    tl_cuda_event event; /* After the last copy. */
} tl_batch;

tl_batch tl_batch_begin(tl_copy_streams *streams);

/* Rows that follow each other on the host, and start `pitch` bytes apart on the GPU. */
typedef struct tl_rows {
    unsigned char *to;
    const unsigned char *from;
    size_t size;
    size_t count;
    size_t pitch; /* Below 2^31, if there are several. */
} tl_rows;

/* A range on the GPU lies within one allocation. */
void tl_batch_upload(tl_batch *batch, const tl_rows *rows);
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
