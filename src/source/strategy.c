#include "source/strategy.h"

#include <string.h>

#include "base/arithmetic.h"

static const struct {
    const char *name; /* In the command, Python and the store. */
    bool has_queue;
    bool reaches_device;
} engines[] = {
    [TL_ENGINE_AUTO] = {.name = "auto"},
    [TL_ENGINE_THREADS] = {.name = "threads"},
    [TL_ENGINE_URING] = {"uring", .has_queue = true},
    [TL_ENGINE_MAP] = {.name = "map"},
    [TL_ENGINE_CUFILE] = {"cufile", .reaches_device = true},
    [TL_ENGINE_HTTP] = {"http", .has_queue = true},
};

const char *tl_engine_name(tl_engine engine) {
    return (size_t)engine < TL_COUNT_OF(engines) ? engines[engine].name : NULL;
}

bool tl_engine_has_queue(tl_engine engine) {
    return engines[engine].has_queue;
}

const char *tl_cache_name(tl_cache cache) {
    static const char *const names[] = {"auto", "keep", "bypass"};
    return (size_t)cache < TL_COUNT_OF(names) ? names[cache] : NULL;
}

void tl_strategy_init(tl_strategy *strategy, tl_engine engine, size_t request_size) {
    bool is_named = engine != TL_ENGINE_AUTO;
    *strategy = (tl_strategy){{is_named ? engine : TL_ENGINE_THREADS, 1, request_size},
                              .is_named = is_named,
                              .reaches_device = engines[engine].reaches_device,
                              .depth = 1};
    stpcpy(strategy->reason,
           is_named ? "asked for by name" : "there is too little to read to need a queue");
}

void tl_strategy_set(tl_strategy *strategy, tl_setting setting, size_t threads, uint64_t reads) {
    size_t depth = tl_min(setting.depth, reads);
    if (!engines[setting.engine].has_queue)
        threads = depth;
    strategy->setting = setting;
    strategy->limits_reads = false;
    strategy->reaches_device = engines[setting.engine].reaches_device;
    strategy->threads = tl_min(threads ? threads : tl_min(strategy->cpus, TL_MOST_THREADS), depth);
    strategy->depth = tl_max(depth / tl_max(strategy->threads, 1), 1);
}

void tl_strategy_use_all_cpus(tl_strategy *strategy, uint64_t reads) {
    size_t threads = tl_min(tl_min(strategy->cpus, TL_MOST_THREADS), reads);
    strategy->limits_reads = threads > strategy->threads;
    strategy->threads = tl_max(strategy->threads, threads);
}
