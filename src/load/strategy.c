#include "load/strategy.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/machine.h"
#include "base/options.h"
#include "driver/cufile.h"
#include "format/cast.h"
#include "load/chunk.h"
#include "remote/link.h"

enum {
    MOST_THREADS = 64, /* Enough to saturate the memory of a two-socket machine. */
    DISK_DEPTH = 32,
    BLOCKING_DISK_DEPTH = 16,
    NETWORK_DEPTH = 32,
    MOST_RDMA_THREADS = 16,
    FEW_READS = 2,
    SAMPLES = 8,
};

static const tl_engine_ops *const engines[] = {[TL_ENGINE_THREADS] = &tl_threads_engine,
                                               [TL_ENGINE_URING] = &tl_uring_engine,
                                               [TL_ENGINE_MAP] = &tl_map_engine,
                                               [TL_ENGINE_CUFILE] = &tl_cufile_engine,
                                               [TL_ENGINE_HTTP] = &tl_http_engine};

const char *tl_engine_name(tl_engine engine) {
    static const char *const names[] = {"auto", "threads", "uring", "map", "cufile", "http"};
    return (size_t)engine < TL_COUNT_OF(names) ? names[engine] : NULL;
}

const char *tl_cache_name(tl_cache cache) {
    static const char *const names[] = {"auto", "keep", "bypass"};
    return (size_t)cache < TL_COUNT_OF(names) ? names[cache] : NULL;
}

static const char *options_problem(const tl_load_options *options) {
    if (!tl_engine_name(options->engine) || !tl_cache_name(options->cache))
        return "unknown engine or cache policy";
    if (options->engine == TL_ENGINE_MAP && options->cache == TL_CACHE_BYPASS)
        return "the map engine cannot bypass the page cache";
    if (options->engine == TL_ENGINE_MAP &&
        (options->device.kind != TL_DEVICE_CPU || options->allocate))
        return "the map engine hands out views of the file, so it takes no device and no allocator";
    if (options->engine == TL_ENGINE_CUFILE && options->cache == TL_CACHE_KEEP)
        return "the cufile engine cannot keep the file in the page cache";
    if (options->alignment &&
        (!tl_is_power_of_two(options->alignment) || options->alignment > 4096))
        return "the alignment must be a power of two up to 4096";
    if (options->threads > TL_MOST_DEPTH || options->queue_depth > TL_MOST_DEPTH)
        return "the threads and the queue depth can be 1024 at most";
    if (options->request_size &&
        (!tl_is_power_of_two(options->request_size) || options->request_size < TL_LEAST_REQUEST ||
         options->request_size > TL_MOST_REQUEST))
        return "the request size must be a power of two from 4 KiB to 16 MiB";
    if (options->dtype && !tl_is_cast_target(options->dtype))
        return "tensors can be cast only to " TL_CAST_TARGETS;
    if (!options->requests && options->request_count > 0)
        return "request_count is set, but requests is NULL";
    for (size_t i = 0; i < options->only_count; i++) {
        if (!options->only || !options->only[i])
            return "only_count is set, but a pattern is NULL";
    }
    return NULL;
}

tl_status tl_load_options_read(tl_load_options *options, const tl_load_options *given,
                               tl_error *error) {
    tl_status status = tl_options_copy(options, sizeof *options, given, "tl_load_options", error);
    const char *problem = status == TL_OK ? options_problem(options) : NULL;
    if (problem)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s", problem);
    return status;
}

tl_cache tl_cache_policy(const tl_load_options *options) {
    if (options->engine == TL_ENGINE_CUFILE)
        return TL_CACHE_BYPASS;
    return options->engine == TL_ENGINE_MAP ? TL_CACHE_KEEP : options->cache;
}

/* On the way to a GPU, each chunk also costs calls to the driver and a sleep. */
size_t tl_request_size(const tl_load_options *options) {
    if (options->request_size)
        return options->request_size;
    return options->device.kind == TL_DEVICE_CPU ? TL_HUGE_PAGE : 2 * TL_HUGE_PAGE;
}

uint64_t tl_stream_budget(const tl_load_options *options) {
    return options->budget ? options->budget : TL_GIB;
}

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
    size_t threads = options->threads ? options->threads : tl_min(strategy->cpus, MOST_THREADS);
    if (strategy->engine == TL_ENGINE_URING)
        return options->queue_depth ? options->queue_depth : tl_max(DISK_DEPTH, 2 * threads);
    if (options->threads || kind == TL_MOUNT_MEMORY)
        return threads;
    return tl_max(threads, kind == TL_MOUNT_LOCAL ? BLOCKING_DISK_DEPTH : NETWORK_DEPTH);
}

/* `threads` is 0 unless the caller chose them. */
static void follow(tl_strategy *strategy, tl_setting setting, size_t threads, uint64_t reads) {
    size_t depth = tl_min(setting.depth, reads);
    if (!engines[setting.engine]->open)
        threads = depth;
    strategy->setting = setting;
    strategy->engine = setting.engine;
    strategy->ops = engines[setting.engine];
    strategy->request_size = setting.request_size;
    strategy->threads = tl_min(threads ? threads : tl_min(strategy->cpus, MOST_THREADS), depth);
    strategy->depth = depth / tl_max(strategy->threads, 1);
}

void tl_strategy_follow(tl_strategy *strategy, const tl_plan *plan, tl_setting setting) {
    if (!tl_setting_equal(setting, strategy->setting))
        follow(strategy, setting, 0, tl_estimate_chunks(plan, setting.request_size));
}

bool tl_plan_looks_cached(const tl_plan *plan, tl_source *first) {
    uint32_t shard = plan->sequence[0]->info->shard;
    uint64_t step = tl_min(plan->stored_bytes, first->file.identity.size) / SAMPLES + 1;
    uint64_t passed = 0;
    uint64_t next = 0;
    for (size_t i = 0; i < plan->count && next < step * SAMPLES; i++) {
        const tl_tensor *tensor = plan->sequence[i];
        uint64_t size =
            tensor->info->shard == shard ? tensor->pattern.run * tensor->pattern.run_count : 0;
        for (; next < passed + size; next += step) {
            uint64_t at = tensor->begin + next - passed;
            if (tl_prober_ask(&first->prober, &first->file, at, at + 1) != TL_CACHED)
                return false;
        }
        passed += size;
    }
    return true;
}

/* Mapping cached pages is so quick that a thread must have many of them to be worth starting. */
static void trim_for_views(tl_strategy *strategy, const tl_plan *plan) {
    strategy->threads = tl_min(strategy->threads, plan->bytes / (16 * TL_MIB));
    if (plan->bytes < 32 * TL_MIB)
        strategy->threads = 0;
}

/* An object store takes tens of milliseconds to start on a range, so ranges are large if that
 * leaves enough of them for all connections. Those that need staging or a place for RDMA stay
 * small. */
static size_t remote_request_size(const tl_plan *plan, const tl_load_options *options, size_t depth,
                                  bool offers_rdma) {
    if (options->request_size || plan->gpu)
        return tl_request_size(options);
    uint64_t at_once = plan->manner.is_stream ? tl_stream_budget(options) : UINT64_MAX;
    uint64_t share = tl_min(plan->stored_bytes, at_once) / depth;
    size_t size = offers_rdma || !tl_plan_is_plain(plan) ? TL_PLACE_SIZE : TL_MOST_REQUEST;
    while (size > TL_MIB && size > share / (size > TL_PLACE_SIZE ? 2 : 1))
        size /= 2;
    return size;
}

static void choose_for_url(tl_strategy *strategy, const tl_plan *plan,
                           const tl_load_options *options) {
    bool is_sequential = false;
    bool offers_rdma = false;
    bool is_near = false;
    for (size_t i = 0; i < plan->model->shard_count; i++) {
        const tl_object *object = plan->model->shards[i].object;
        is_sequential |= object->ignores_ranges && object->size > sizeof(tl_opening){0}.bytes;
        offers_rdma |= object->rdma[0] != '\0';
        is_near |= object->is_near;
    }
    strategy->cpus = tl_min(tl_usable_cpus(), offers_rdma ? MOST_RDMA_THREADS : MOST_THREADS);
    /* Many connections hide a long round trip, or a limit on each. A near peer has neither, and
     * there they only push each other's pages out of the CPU's cache. */
    is_near &= !offers_rdma;
    size_t depth = tl_max(is_near ? 0 : NETWORK_DEPTH, 2 * strategy->cpus);
    size_t threads = is_near ? tl_min(depth, MOST_THREADS) : 0;
    depth = options->queue_depth ? options->queue_depth : depth;
    size_t size = remote_request_size(plan, options, depth, offers_rdma);
    follow(strategy, (tl_setting){TL_ENGINE_HTTP, is_sequential ? 1 : depth, size},
           options->threads ? options->threads : threads, tl_estimate_chunks(plan, size));
    strategy->depth = tl_max(strategy->depth, 1);
    strategy->is_named = true; /* No other engine could take over. */
    strategy->staging_bytes = offers_rdma ? 0 : 64 * TL_MIB;
    snprintf(strategy->reason, sizeof strategy->reason, "%s",
             is_sequential ? "the server ignores ranges, so one connection reads in order"
                           : "a URL is read in ranges, many at once");
}

static tl_status check_engine(const tl_model *model, tl_engine engine, tl_error *error) {
    if (engine != TL_ENGINE_AUTO && (engine == TL_ENGINE_HTTP) != (model->site != NULL))
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "%s: the %s engine does not read %s; use auto",
                       tl_show_string(model->path).text, tl_engine_name(engine),
                       model->site ? "URLs" : "local files");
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
    if (plan->model->site) {
        choose_for_url(strategy, plan, options);
    } else if (reads > FEW_READS) {
        const tl_mount *mount = slowest_mount(plan->model);
        if (!is_named)
            strategy->engine = choose_engine(strategy, mount, first->refuses_direct);
        bool is_cached = strategy->cache == TL_CACHE_KEEP && plan->model->shard_count == 1 &&
                         tl_plan_looks_cached(plan, first);
        strategy->cpus = options->threads ? options->threads : tl_usable_cpus();
        size_t depth = choose_depth(strategy, options, is_cached ? TL_MOUNT_MEMORY : mount->kind);
        follow(strategy, (tl_setting){strategy->engine, depth, strategy->request_size},
               options->threads, reads);
        if (is_cached && plan->owned_bytes < TL_MIB && strategy->engine == TL_ENGINE_MAP &&
            !options->threads)
            trim_for_views(strategy, plan);
    }
    strategy->ops = engines[strategy->engine];
    return TL_OK;
}
