/* What the calling thread and the workers share. The one admits tensors and waits for them, and the
 * others claim chunks of the admitted tensors and retire them. Counts of tensors start at the
 * beginning of the plan's sequence. */
#ifndef TL_LOAD_RUN_SCHEDULER_H
#define TL_LOAD_RUN_SCHEDULER_H

#include <semaphore.h>

#include "load/plan/chunk.h"
#include "load/run/fd_cache.h"

/* What the calling thread waits for. UINT64_MAX is never due. */
typedef struct tl_wait {
    size_t count; /* Of tensors that have arrived. */
    uint64_t bytes_due;
    uint64_t time_due;
} tl_wait;

typedef enum tl_wait_result {
    TL_WAIT_ARRIVED,
    TL_WAIT_DUE,
    TL_WAIT_TRIAL_OVER,
    TL_WAIT_FAILED,
} tl_wait_result;

/* A part of the sequence that is read in order, while the others are read too. */
typedef struct tl_partition {
    tl_cursor cursor;
    size_t end;
    size_t claims;
    const tl_node *node; /* Of its destination. */
} tl_partition;

/* Its functions take the lock. With no workers, the calling thread may use any member. */
typedef struct tl_scheduler {
    size_t count;
    atomic_bool has_failed; /* For an engine whose reads may take long to end by themselves. */
    sem_t free_reads;       /* For a strategy that limits them. */
    atomic_size_t workers;  /* That have asked for a node. */
    pthread_mutex_t lock;   /* Guards all below. */
    pthread_cond_t wakes_worker;
    pthread_cond_t wakes_caller;
    tl_fd_cache fd_cache;
    tl_partition *partitions;
    size_t partition_count;
    size_t admitted;
    size_t arrived;
    size_t claims;       /* That are not yet retired. */
    unsigned *claims_of; /* The same for each tensor of the sequence. */
    tl_wait wait;
    uint64_t trial_left; /* The bytes that may still be claimed in this trial. */
    uint64_t retired_at;
    tl_stats stats;
    tl_error failure; /* The first one. It stops the workers. */
} tl_scheduler;

typedef struct tl_claim {
    tl_chunk chunk;
    tl_partition *partition;
    tl_fd_entry *entry; /* Reserved for the chunk's source. */
} tl_claim;

/* Free it after a failure too. */
tl_status tl_scheduler_init(tl_scheduler *scheduler, const tl_plan *plan, tl_error *error);
void tl_scheduler_free(tl_scheduler *scheduler);

/* With no workers: the next ones are to claim `bytes` at most, with this setting. */
void tl_scheduler_start_trial(tl_scheduler *scheduler, tl_setting setting, uint64_t bytes);

/* For the calling thread. A count of tensors that is admitted has its memory. */
void tl_scheduler_admit(tl_scheduler *scheduler, size_t count);
tl_wait_result tl_scheduler_wait(tl_scheduler *scheduler, tl_wait wait);
tl_stats tl_scheduler_stats(tl_scheduler *scheduler);

/* Returns the node that one more worker should run on, or NULL for any. */
const tl_node *tl_scheduler_assign_node(tl_scheduler *scheduler);

/* Returns false when there is no chunk to be had: for now, or with `waits` for good. It prefers a
 * chunk for the worker's node. */
bool tl_scheduler_claim(tl_scheduler *scheduler, const tl_node *node, bool waits, tl_claim *claim);

/* Keep the reads from the storage within the setting's depth. Without `waits`, beginning one may be
 * refused. A worker that has begun one must not wait. */
bool tl_scheduler_begin_read(tl_scheduler *scheduler, bool waits);
void tl_scheduler_end_read(tl_scheduler *scheduler);

/* Ends a claim. `failure` is NULL if the chunk was delivered. */
void tl_scheduler_retire(tl_scheduler *scheduler, const tl_claim *claim, const tl_stats *stats,
                         const tl_error *failure);

/* Refuses all further claims. `failure` is NULL if the load is just over. */
void tl_scheduler_fail(tl_scheduler *scheduler, const tl_error *failure);

#endif
