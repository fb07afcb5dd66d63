/* The one way in, from the calling thread's side: it plans a load, chooses how to read, admits
 * tensors, which gives them memory, and waits for them. A load admits everything at once, and a
 * stream as its budget allows.
 *
 * When the tuner tries several settings, each trial has workers of its own, so a worker never sees
 * its strategy change. */
#ifndef TL_LOAD_RUN_PIPELINE_H
#define TL_LOAD_RUN_PIPELINE_H

#include "load/plan/check.h"
#include "load/plan/placement.h"
#include "load/run/worker.h"
#include "os/thread_group.h"
#include "tune/tuner.h"

/* It belongs to the calling thread. Workers see only what `worker_setup` points to. */
typedef struct tl_pipeline {
    tl_plan *plan;
    tl_load_options options; /* Its requests and patterns are not kept. */
    tl_workload workload;
    tl_strategy strategy;
    tl_placer placer;
    tl_scheduler scheduler;
    tl_worker_setup worker_setup;
    tl_thread_group workers;
    size_t threads; /* So many started for the latest trial. */
    tl_tuner tuner;
    uint64_t trial_started_at;
    tl_stats before_trial;
    tl_wait progress_due;
    tl_findings findings;
} tl_pipeline;

/* The options have been checked. */
tl_status tl_pipeline_open(const tl_model *model, const tl_load_options *options, tl_load_mode mode,
                           tl_pipeline **pipeline, tl_error *error);

/* These take a count from the start of the sequence. After a failure, no read is in flight. */
tl_status tl_pipeline_admit(tl_pipeline *pipeline, size_t count, tl_error *error);
tl_status tl_pipeline_await(tl_pipeline *pipeline, size_t count, tl_error *error);

/* After all has arrived: makes sure that no source changed unseen, and lets the tuner learn. */
tl_status tl_pipeline_finish(tl_pipeline *pipeline, tl_error *error);

/* Stops the workers, and frees the tensors that were not handed over. It accepts NULL. */
void tl_pipeline_close(tl_pipeline *pipeline);

#endif
