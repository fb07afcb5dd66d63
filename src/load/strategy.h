/* Choosing how a plan is read: the engine, the threads, the depth and the size of reads. */
#ifndef TL_LOAD_STRATEGY_H
#define TL_LOAD_STRATEGY_H

#include "engine/engine.h"
#include "engine/source.h"
#include "load/plan.h"
#include "tune/setting.h"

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

/* Copies the caller's options and checks their ranges. */
tl_status tl_load_options_read(tl_load_options *options, const tl_load_options *given,
                               tl_error *error);

/* `first` is the open source of the plan's first shard, or NULL if the plan is empty. */
tl_status tl_strategy_choose(tl_strategy *strategy, const tl_plan *plan,
                             const tl_load_options *options, tl_source *first, tl_error *error);

/* Changes a strategy that has threads. */
void tl_strategy_follow(tl_strategy *strategy, const tl_plan *plan, tl_setting setting);

/* Samples what the plan wants of its first shard, whose source this is. A wrong guess costs some
 * speed and nothing else. */
bool tl_plan_looks_cached(const tl_plan *plan, tl_source *first);

/* What the options amount to, defaults included. */
tl_cache tl_cache_policy(const tl_load_options *options);
size_t tl_request_size(const tl_load_options *options);
uint64_t tl_stream_budget(const tl_load_options *options);

/* Returns 0 if io_uring works, or a negative errno. */
int tl_try_uring(void);
tl_status tl_fail_uring(tl_error *error, const char *path, int result);

#endif
