/* The read loop, which each thread of a load runs. */
#ifndef TL_LOAD_RUN_WORKER_H
#define TL_LOAD_RUN_WORKER_H

#include "load/run/scheduler.h"
#include "memory/staging.h"

/* What the workers of one load work with. It stays as it is while any of them runs. */
typedef struct tl_worker_setup {
    const tl_plan *plan;
    const tl_strategy *strategy;
    tl_scheduler *scheduler;
} tl_worker_setup;

/* Claims, reads and delivers chunks until none is left. It takes a tl_worker_setup, as a thread. */
void *tl_worker_run(void *setup);

#endif
