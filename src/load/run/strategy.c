#include "load/run/strategy.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "driver/cufile.h"
#include "load/plan/chunk.h"
#include "os/machine.h"

#define MAPPED_PER_THREAD (16 * TL_MIB)

enum {
    DISK_DEPTH = 32,
    BLOCKING_DISK_DEPTH = 16,
    FEW_READS = 2,
    SAMPLES = 8,
};

static const tl_engine_ops *const engines[] = {[TL_ENGINE_THREADS] = &tl_threads_engine,
                                               [TL_ENGINE_URING] = &tl_uring_engine,
                                               [TL_ENGINE_MAP] = &tl_map_engine,
                                               [TL_ENGINE_CUFILE] = &tl_cufile_engine,
                                               [TL_ENGINE_HTTP] = &tl_http_engine};

tl_status tl_fail_uring(tl_error *error, const char *path, int result) {
    return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "%s: cannot use io_uring: %s",
                   tl_show_string(path).text, tl_uring_refusal(result));
}

int tl_try_uring(void) {
    tl_queue *queue = NULL;
    int result = tl_uring_engine.open(1, &queue);
    if (result == 0)
        tl_uring_engine.close(queue);
    return result;
}

/* Shards may lie on different mounts, and the slowest kind needs the most help. */
static const tl_mount *slowest_mount(const tl_model *model) {
    const tl_mount *slowest = model->shards[0].mount;
    for (size_t i = 1; i < model->shard_count; i++) {
        if (model->shards[i].mount->kind > slowest->kind)
            slowest = model->shards[i].mount;
    }
    return slowest;
}

static tl_engine choose_engine(tl_strategy *strategy, const tl_mount *mount, bool refuses_direct) {
    const char *why = NULL;
    if (mount->kind == TL_MOUNT_MEMORY)
        why = "is in memory, so threads copy from it";
    else if (mount->kind == TL_MOUNT_NETWORK)
        why = "pays a round trip for each request, so many threads make large ones";
    else if (strategy->cache == TL_CACHE_KEEP)
        why = "is read through the page cache, to keep the file there";
    else if (refuses_direct)
        why = "is read through the page cache";
    int refusal = why ? 0 : tl_try_uring();
    if (refusal < 0)
        snprintf(strategy->reason, sizeof strategy->reason, "io_uring is refused: %s",
                 tl_uring_refusal(refusal));
    else
        snprintf(strategy->reason, sizeof strategy->reason, "%s %s", mount->name,
                 why ? why : "is a local disk, so a deep queue reads it directly");
    return why || refusal < 0 ? TL_ENGINE_THREADS : TL_ENGINE_URING;
}

/* Faulting pages in and copying take CPU time, so every usable CPU gets a thread. A blocking
 * engine needs more threads than that when they are its only way to keep reads in flight. */
static size_t choose_depth(const tl_strategy *strategy, const tl_load_options *options,
                           tl_mount_kind kind) {
    size_t threads = options->threads ? options->threads : tl_min(strategy->cpus, TL_MOST_THREADS);
    if (strategy->engine == TL_ENGINE_URING)
        return options->queue_depth ? options->queue_depth : tl_max(DISK_DEPTH, 2 * threads);
    if (options->threads || kind == TL_MOUNT_MEMORY)
        return threads;
    return tl_max(threads, kind == TL_MOUNT_LOCAL ? BLOCKING_DISK_DEPTH : TL_NETWORK_DEPTH);
}

void tl_strategy_set(tl_strategy *strategy, tl_setting setting, size_t threads, uint64_t reads) {
    size_t depth = tl_min(setting.depth, reads);
    if (!engines[setting.engine]->open)
        threads = depth;
    strategy->setting = setting;
    strategy->engine = setting.engine;
    strategy->ops = engines[setting.engine];
    strategy->request_size = setting.request_size;
    strategy->threads = tl_min(threads ? threads : tl_min(strategy->cpus, TL_MOST_THREADS), depth);
    strategy->depth = depth / tl_max(strategy->threads, 1);
}

void tl_strategy_follow(tl_strategy *strategy, const tl_plan *plan, tl_setting setting) {
    if (!tl_setting_equal(setting, strategy->setting))
        tl_strategy_set(strategy, setting, 0, tl_estimate_chunks(plan, setting.request_size));
}

bool tl_plan_looks_cached(const tl_plan *plan, tl_source *first) {
    uint32_t shard = plan->sequence[0]->info->shard;
    uint64_t step = tl_min(plan->stored_bytes, first->file.identity.size) / SAMPLES + 1;
    uint64_t passed = 0;
    uint64_t next = 0;
    for (size_t i = 0; i < plan->count && next < step * SAMPLES; i++) {
        const tl_tensor *tensor = plan->sequence[i];
        uint64_t size =
            tensor->info->shard == shard ? tensor->layout.extent * tensor->layout.extent_count : 0;
        for (; next < passed + size; next += step) {
            uint64_t at = tensor->begin + next - passed;
            if (tl_prober_ask(&first->prober, &first->file, at, at + 1) != TL_CACHED)
                return false;
        }
        passed += size;
    }
    return true;
}

/* Mapping cached pages is so quick that a thread must have many of them to be worth starting. For
 * few, even counting the CPUs takes longer. */
static void size_for_files(tl_strategy *strategy, const tl_plan *plan,
                           const tl_load_options *options, bool is_cached, uint64_t reads) {
    bool is_only_mapping = is_cached && plan->owned_bytes < TL_MIB &&
                           strategy->engine == TL_ENGINE_MAP && !options->threads;
    uint64_t worthwhile = is_only_mapping ? plan->bytes / MAPPED_PER_THREAD : TL_MOST_THREADS;
    if (worthwhile < 2)
        return;
    strategy->cpus = options->threads ? options->threads : tl_usable_cpus();
    size_t depth = choose_depth(strategy, options,
                                is_cached ? TL_MOUNT_MEMORY : slowest_mount(plan->model)->kind);
    tl_strategy_set(strategy, (tl_setting){strategy->engine, depth, strategy->request_size},
                    options->threads, reads);
    if (is_only_mapping)
        strategy->threads = tl_min(strategy->threads, worthwhile);
}

static tl_status check_engine(const tl_model *model, tl_engine engine, tl_error *error) {
    if (engine != TL_ENGINE_AUTO && (engine == TL_ENGINE_HTTP) != (model->endpoint != NULL))
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "%s: the %s engine does not read %s; use auto",
                       tl_show_string(model->path).text, tl_engine_name(engine),
                       model->endpoint ? "URLs" : "local files");
    int refusal = engine == TL_ENGINE_URING ? tl_try_uring() : 0;
    if (refusal < 0)
        return tl_fail_uring(error, model->path, refusal);
    return engine == TL_ENGINE_CUFILE ? tl_cufile_require(model->path, error) : TL_OK;
}

tl_status tl_strategy_choose(tl_strategy *strategy, const tl_plan *plan,
                             const tl_load_options *options, tl_source *first, tl_error *error) {
    bool is_named = options->engine != TL_ENGINE_AUTO;
    *strategy = (tl_strategy){
        .engine = is_named ? options->engine : TL_ENGINE_THREADS,
        .cache = tl_cache_policy(options),
        .is_named = is_named,
        .needs_direct = options->engine == TL_ENGINE_URING ||
                        (options->engine == TL_ENGINE_THREADS && options->cache == TL_CACHE_BYPASS),
        .depth = 1,
        .request_size = tl_request_size(options),
    };
    snprintf(strategy->reason, sizeof strategy->reason, "%s",
             is_named ? "asked for by name" : "there is too little to read to need a queue");
    if (check_engine(plan->model, options->engine, error) != TL_OK)
        return TL_ERROR_UNSUPPORTED;

    uint64_t reads = tl_estimate_chunks(plan, strategy->request_size);
    if (plan->model->endpoint) {
        tl_strategy_for_url(strategy, plan, options);
    } else if (reads > FEW_READS) {
        if (!is_named)
            strategy->engine =
                choose_engine(strategy, slowest_mount(plan->model), first->refuses_direct);
        bool is_cached = strategy->cache == TL_CACHE_KEEP && plan->model->shard_count == 1 &&
                         tl_plan_looks_cached(plan, first);
        size_for_files(strategy, plan, options, is_cached, reads);
    }
    strategy->ops = engines[strategy->engine];
    return TL_OK;
}
