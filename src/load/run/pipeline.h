/* The one way in: a plan, cut into chunks, read by an engine and delivered.
 *
 * The calling thread admits tensors, which gives them memory, and waits for them. Workers claim
 * chunks of the admitted ones. A load admits everything at once, and a stream as its budget allows.
 *
 * When the tuner tries several settings, each trial has workers of its own, so a worker never sees
 * its strategy change. */
#ifndef TL_LOAD_RUN_PIPELINE_H
#define TL_LOAD_RUN_PIPELINE_H

#include "load/plan/check.h"
#include "load/plan/chunk.h"
#include "load/plan/placement.h"
#include "load/run/fd_cache.h"
#include "load/run/tuning.h"
#include "memory/copy_stream.h"
#include "memory/staging.h"
#include "os/thread_group.h"

/* What the workers did. */
typedef struct tl_stats {
    uint64_t bytes;
    uint64_t read_bytes;
    uint64_t direct_bytes;
    uint64_t copied_bytes; /* Found in the page cache. */
    uint64_t queued_bytes; /* Read by an asynchronous engine. */
    uint64_t cufile_bytes;
    uint64_t rdma_bytes;
    const char *cufile_refusal;
    const char *rdma_refusal;
    bool direct_refused;
    bool queue_refused;
} tl_stats;

typedef struct tl_pipeline {
    /* Fixed once it is open. */
    tl_plan *plan;
    tl_strategy strategy; /* Fixed while there are workers. */
    /* The calling thread's alone. */
    tl_tuner tuner;
    uint64_t trial_started_at;
    tl_stats before_trial;
    tl_placer placer;
    tl_thread_group thread_group;
    size_t threads;
    tl_progress_callback progress;
    void *progress_context;
    uint64_t reported_at;
    bool reported_end;
    tl_findings findings;

    tl_staging staging;
    tl_copy_stream copy_stream; /* To the GPU, from the first admission on. */
    void *cuda_stream;
    atomic_bool has_failed; /* For an engine whose reads may take long to end by themselves. */

    pthread_mutex_t lock;        /* Guards all below. */
    pthread_cond_t work_changed; /* For workers. */
    pthread_cond_t news;         /* For the calling thread. */
    tl_fd_cache fd_cache;
    tl_cursor cursor;
    size_t admitted; /* These three count from the start of the plan's sequence. */
    size_t arrived;
    size_t awaited;
    uint64_t report_due; /* The caller wants to hear when this many bytes have arrived. */
    uint64_t trial_left; /* The bytes that may still be claimed in this trial. */
    size_t claimed;      /* Chunks, that have not come back. */
    uint64_t retired_at; /* When the last one did. */
    tl_stats stats;
    tl_error failure; /* The first one. It stops the workers. */
} tl_pipeline;

typedef struct tl_report_buffer {
    tl_report report;
    char reason[512];
} tl_report_buffer;

/* For the calling thread. */

tl_status tl_pipeline_open(const tl_model *model, const tl_load_options *options, tl_load_mode mode,
                           tl_pipeline **pipeline, tl_error *error);

/* These take a count from the start of the sequence. After a failure, no read is in flight. */
tl_status tl_pipeline_admit(tl_pipeline *pipeline, size_t count, tl_error *error);
tl_status tl_pipeline_await(tl_pipeline *pipeline, size_t count, tl_error *error);

/* After all has arrived: makes sure that no remote file changed while it was being sent. */
tl_status tl_pipeline_confirm(tl_pipeline *pipeline, tl_error *error);

/* After all has arrived: lets the tuner learn from the load. */
void tl_pipeline_finish(tl_pipeline *pipeline);

const tl_report *tl_pipeline_report(tl_pipeline *pipeline, tl_report_buffer *report_buffer);

/* Stops the workers and frees the pipeline. The plan, which it returns, is the caller's then. */
tl_plan *tl_pipeline_close(tl_pipeline *pipeline);

/* For either side, with the lock held: how many tensors have arrived, with all before them. */
size_t tl_pipeline_count_arrived(tl_pipeline *pipeline);

static inline bool tl_pipeline_is_between_trials(const tl_pipeline *pipeline) {
    return pipeline->trial_left == 0 && pipeline->claimed == 0;
}

/* For workers. */

/* What the staging of a chunk for the GPU has beyond the bytes that are read. */
static inline size_t tl_packing_room(const tl_pipeline *pipeline, size_t chunk_size) {
    return pipeline->plan->needs_packing ? tl_round_up(2 * chunk_size, 4 * TL_KIB) : 0;
}

/* Returns NULL when there is no chunk to be had: for now, or with `wait` for good. */
tl_fd_entry *tl_pipeline_claim(tl_pipeline *pipeline, bool wait, tl_chunk *chunk);

/* Ends a claim. `failure` is NULL if the chunk was delivered. */
void tl_pipeline_retire(tl_pipeline *pipeline, const tl_chunk *chunk, tl_fd_entry *entry,
                        const tl_stats *stats, const tl_error *failure);
void tl_pipeline_fail(tl_pipeline *pipeline, const tl_error *failure);

/* Claims, reads and delivers chunks until none is left. It takes the pipeline, as a thread. */
void *tl_worker_run(void *pipeline);

#endif
