#include "source/file/choose.h"

#include <stdio.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "driver/cufile.h"
#include "source/file/engines.h"
#include "source/file/state.h"

#define MAPPED_PER_THREAD (16 * TL_MIB)
#define NETWORK_REQUEST (8 * TL_MIB)

enum {
    DISK_DEPTH = 32,
    BLOCKING_DISK_DEPTH = 16,
    FEW_READS = 2,
};

/* Shards may lie on different mounts, and the slowest kind needs the most help. */
static const tl_mount *slowest_mount(const tl_workload *workload) {
    const tl_mount *slowest = ((const tl_file_source *)workload->sources[0])->mount;
    for (size_t i = 1; i < workload->source_count; i++) {
        const tl_mount *mount = ((const tl_file_source *)workload->sources[i])->mount;
        if (mount->kind > slowest->kind)
            slowest = mount;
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
    int refusal = why ? 0 : tl_try_uring(strategy->context);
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
static size_t choose_depth(const tl_strategy *strategy, const tl_workload *workload,
                           tl_mount_kind kind) {
    const tl_load_options *options = workload->options;
    size_t threads = options->threads ? options->threads : tl_min(strategy->cpus, TL_MOST_THREADS);
    size_t drives = workload->drive_count;
    if (strategy->setting.engine == TL_ENGINE_URING)
        return options->queue_depth
                   ? options->queue_depth
                   : tl_min(tl_max(drives * DISK_DEPTH, 2 * threads), TL_MOST_DEPTH);
    if (options->threads || kind == TL_MOUNT_MEMORY)
        return threads;
    size_t for_each = kind == TL_MOUNT_LOCAL ? BLOCKING_DISK_DEPTH : TL_NETWORK_DEPTH;
    return tl_clamp(drives * for_each, threads, TL_MOST_THREADS);
}

bool tl_looks_cached(const tl_workload *workload) {
    tl_file_handle *first = (tl_file_handle *)workload->first;
    for (size_t i = 0; i < workload->sample_count; i++) {
        uint64_t at = workload->samples[i];
        if (tl_prober_ask(&first->prober, &first->file, at, at + 1) != TL_CACHED)
            return false;
    }
    return true;
}

/* A network mount cuts a read into requests of about 1 MiB, and the block that a direct read has
 * beyond its range costs one more. So reads are large, if that leaves two for each thread. */
static bool wants_large_reads(const tl_strategy *strategy, const tl_workload *workload,
                              size_t depth) {
    return !workload->options->request_size && !strategy->gpu && workload->is_plain &&
           strategy->cache != TL_CACHE_KEEP && slowest_mount(workload)->kind == TL_MOUNT_NETWORK &&
           tl_min(workload->stored_bytes, workload->budget) / depth >= 2 * NETWORK_REQUEST;
}

/* Mapping cached pages is so quick that a thread must have many of them to be worth starting. For
 * few, even counting the CPUs takes longer. */
static void choose_threads(tl_strategy *strategy, const tl_workload *workload, uint64_t reads) {
    const tl_load_options *options = workload->options;
    tl_setting setting = strategy->setting;
    bool is_cached = strategy->cache == TL_CACHE_KEEP && workload->source_count == 1 &&
                     tl_looks_cached(workload);
    bool is_only_mapping = is_cached && workload->owned_bytes < TL_MIB &&
                           setting.engine == TL_ENGINE_MAP && !options->threads;
    uint64_t worthwhile = is_only_mapping ? workload->bytes / MAPPED_PER_THREAD : TL_MOST_THREADS;
    if (worthwhile < 2)
        return;
    strategy->cpus = options->threads ? options->threads : tl_context_cpus(strategy->context);
    setting.depth = choose_depth(strategy, workload,
                                 is_cached ? TL_MOUNT_MEMORY : slowest_mount(workload)->kind);
    if (wants_large_reads(strategy, workload, setting.depth)) {
        setting.request_size = NETWORK_REQUEST;
        strategy->staging_bytes = TL_NETWORK_DEPTH / 2 * NETWORK_REQUEST;
        reads = tl_count_reads(workload, NETWORK_REQUEST);
    }
    tl_strategy_set(strategy, setting, options->threads, reads);
    if (is_only_mapping)
        strategy->threads = tl_min(strategy->threads, worthwhile);
}

static tl_status check_engine(const char *path, const tl_load_options *options, tl_error *error) {
    tl_engine engine = options->engine;
    if (engine == TL_ENGINE_HTTP && !tl_is_url(path))
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "%s: the http engine does not read local files; use auto",
                       tl_show_string(path).text);
    int refusal = engine == TL_ENGINE_URING ? tl_try_uring(options->context) : 0;
    if (refusal < 0)
        return tl_fail_uring(error, path, refusal);
    return engine == TL_ENGINE_CUFILE ? tl_cufile_require(path, error) : TL_OK;
}

tl_status tl_choose_file_strategy(tl_strategy *strategy, const tl_workload *workload,
                                  tl_error *error) {
    const tl_load_options *options = workload->options;
    if (check_engine(workload->path, options, error) != TL_OK)
        return TL_ERROR_UNSUPPORTED;
    if (options->engine == TL_ENGINE_HTTP) { /* The URL's files turned out to be in a cache. */
        strategy->is_named = false;
        strategy->setting.engine = TL_ENGINE_THREADS;
    }
    strategy->needs_direct =
        options->engine == TL_ENGINE_URING ||
        (options->engine == TL_ENGINE_THREADS && options->cache == TL_CACHE_BYPASS);
    uint64_t reads = tl_count_reads(workload, strategy->setting.request_size);
    if (reads <= FEW_READS)
        return TL_OK;
    if (!strategy->is_named)
        strategy->setting.engine = choose_engine(
            strategy, slowest_mount(workload),
            workload->first && ((const tl_file_handle *)workload->first)->refuses_direct);
    choose_threads(strategy, workload, reads);
    return TL_OK;
}
