/* How a load reads: the engine, the threads, the depth and the size of reads. */
#ifndef TL_SOURCE_STRATEGY_H
#define TL_SOURCE_STRATEGY_H

#include <tensorlift/load.h>

#include "memory/gpu.h"
#include "os/thread_group.h"

enum {
    TL_NETWORK_DEPTH = 32
};

#define TL_MOST_DEPTH 1024
#define TL_LEAST_REQUEST (4 * TL_KIB)
#define TL_MOST_REQUEST (16 * TL_MIB)

/* The part of a strategy that the tuner may choose. */
typedef struct tl_setting {
    tl_engine engine;
    size_t depth; /* Reads in flight, over all threads. */
    size_t request_size;
} tl_setting;

static inline bool tl_setting_equal(tl_setting a, tl_setting b) {
    return a.engine == b.engine && a.depth == b.depth && a.request_size == b.request_size;
}

typedef struct tl_strategy {
    tl_setting setting;
    tl_cache cache;
    tl_context *context; /* It may be NULL. */
    const tl_gpu *gpu;   /* The first that any tensor goes to. */
    bool is_sparse;      /* The load leaves so much out that readahead would mostly be wasted. */
    bool is_named;       /* The caller chose the engine, so it may not give way to another. */
    bool copies_from_mapping;
    bool needs_direct;   /* A mount without O_DIRECT is an error, not a reason to read buffered. */
    bool reaches_device; /* Reads may land on a device, in no order with the work queued there. */
    size_t threads;      /* Zero: so little to read that the calling thread does it. */
    size_t depth;        /* Reads in flight on each thread. */
    bool limits_reads; /* The threads together could pass the depth of the setting, and must not. */
    size_t staging_bytes; /* On the host. 0: the usual amount. */
    size_t cpus;
    char reason[256];
} tl_strategy;

/* Starts a strategy that leaves all to the calling thread, with the caller's engine or threads. */
void tl_strategy_init(tl_strategy *strategy, tl_engine engine, size_t request_size);

/* Fits a setting to a load of so many reads. `threads` is 0 to follow the CPUs. */
void tl_strategy_set(tl_strategy *strategy, tl_setting setting, size_t threads, uint64_t reads);

/* Gives every CPU a thread, however shallow the setting. Only reads from the storage then wait for
 * each other, and faulting pages in, copying cached ones and casting do not. */
void tl_strategy_use_all_cpus(tl_strategy *strategy, uint64_t reads);

/* Whether one thread can have many reads in flight on this engine. */
bool tl_engine_has_queue(tl_engine engine);

#endif
