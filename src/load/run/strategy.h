/* Choosing how a plan is read: the engine, the threads, the depth and the size of reads. */
#ifndef TL_LOAD_RUN_STRATEGY_H
#define TL_LOAD_RUN_STRATEGY_H

#include "load/plan/options.h"
#include "load/plan/plan.h"
#include "source/engine.h"
#include "source/source.h"
#include "tune/setting.h"

enum {
    TL_MOST_THREADS = 64, /* Enough to saturate the memory of a two-socket machine. */
    TL_NETWORK_DEPTH = 32,
};

typedef struct tl_strategy {
    tl_engine engine;
    const tl_engine_ops *ops;
    tl_cache cache;
    bool is_named;     /* The caller chose the engine, so it may not give way to another. */
    bool needs_direct; /* A mount without O_DIRECT is an error, not a reason to read buffered. */
    size_t threads;    /* Zero: so little to read that the calling thread does it. */
    size_t depth;      /* Reads in flight on each thread. */
    size_t request_size;
    size_t staging_bytes; /* On the host. 0: the usual amount. */
    tl_setting setting;   /* What the above come from, before they are fitted to the plan. */
    size_t cpus;
    char reason[256];
} tl_strategy;

/* `first` is the open source of the plan's first shard, or NULL if the plan is empty. */
tl_status tl_strategy_choose(tl_strategy *strategy, const tl_plan *plan,
                             const tl_load_options *options, tl_source *first, tl_error *error);

/* Two steps of that. `threads` is 0 to follow the CPUs, and `reads` is how many the plan makes. */
void tl_strategy_for_url(tl_strategy *strategy, const tl_plan *plan,
                         const tl_load_options *options);
void tl_strategy_set(tl_strategy *strategy, tl_setting setting, size_t threads, uint64_t reads);

/* Changes a strategy that has threads. */
void tl_strategy_follow(tl_strategy *strategy, const tl_plan *plan, tl_setting setting);

/* Samples what the plan wants of its first shard, whose source this is. A wrong guess costs some
 * speed and nothing else. */
bool tl_plan_looks_cached(const tl_plan *plan, tl_source *first);

/* Returns 0 if io_uring works, or a negative errno. */
int tl_try_uring(void);
tl_status tl_fail_uring(tl_error *error, const char *path, int result);

#endif
