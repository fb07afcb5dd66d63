#include "source/file/route.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/text.h"
#include "driver/cufile.h"
#include "os/system.h"
#include "source/file/engines.h"

/* Less than this is read sooner than its pages are mapped. */
#define WORTH_MAPPING (32 * TL_KIB)

typedef enum route {
    COPY,     /* From the page cache, which has the range. */
    BUFFERED, /* Through the page cache, which may have to fetch it. */
    DIRECT,
    REFUSED, /* It would be direct, if the mount allowed that. */
} route;

/* Whether this errno, from opening or reading directly, means that the mount does not do that. */
static bool is_direct_refusal(int code) {
    return code == EINVAL || code == EOPNOTSUPP;
}

static tl_status open_direct(tl_file_handle *handle, tl_error *error) {
    tl_error cause;
    const tl_file *file = &handle->file;
    if ((file->is_borrowed ? tl_file_reopen(&handle->direct, file, O_DIRECT, &cause)
                           : tl_file_open(&handle->direct, file->path, O_DIRECT, &file->identity,
                                          &cause)) == TL_OK)
        return TL_OK;
    handle->refuses_direct = true;
    /* A file that is held can be read through its own descriptor, whatever is at its path. */
    return file->is_borrowed || is_direct_refusal(cause.system_code) ? TL_OK
                                                                     : tl_fail_as(error, &cause);
}

static bool needs_routes(const tl_file_handle *handle, const tl_strategy *strategy) {
    return handle->mount->kind != TL_MOUNT_MEMORY || strategy->cache == TL_CACHE_BYPASS;
}

tl_status tl_open_routes(tl_file_handle *handle, const tl_strategy *strategy, tl_error *error) {
    tl_prober_init(&handle->prober, handle->mount);
    return needs_routes(handle, strategy) && strategy->cache != TL_CACHE_KEEP
               ? open_direct(handle, error)
               : TL_OK;
}

void tl_advise_readahead(tl_file_handle *handle, const tl_strategy *strategy) {
    bool reads_directly = strategy->cache != TL_CACHE_KEEP && handle->direct.descriptor >= 0;
    int advice = strategy->is_sparse || reads_directly ? POSIX_FADV_RANDOM : POSIX_FADV_NORMAL;
    atomic_int *last = &((tl_file_source *)handle->base.source)->advice;
    if (needs_routes(handle, strategy) &&
        advice != (handle->file.is_borrowed ? atomic_exchange(last, advice) : POSIX_FADV_NORMAL))
        tl_sys_fadvise(handle->file.descriptor, 0, 0, advice);
}

bool tl_open_cufile_route(tl_file_handle *handle, const tl_gpu *gpu) {
    const tl_file *file = handle->direct.descriptor >= 0 ? &handle->direct : &handle->file;
    pthread_mutex_lock(&handle->lock);
    if (!handle->cufile && !handle->cufile_refusal) {
        tl_cuda_result entered = tl_gpu_enter(gpu);
        handle->cufile_refusal = tl_cufile_add_file(file->descriptor, &handle->cufile);
        tl_gpu_leave(gpu, entered);
    }
    pthread_mutex_unlock(&handle->lock);
    return !handle->cufile_refusal;
}

static route choose_route(tl_file_handle *handle, tl_cache cache, uint64_t begin, uint64_t end) {
    if (cache != TL_CACHE_BYPASS && handle->mount->kind == TL_MOUNT_MEMORY)
        return COPY;
    if (cache == TL_CACHE_KEEP)
        return BUFFERED;
    if (cache == TL_CACHE_AUTO) {
        tl_residency residency = tl_prober_ask(&handle->prober, &handle->file, begin, end);
        if (residency == TL_CACHED)
            return COPY;
        /* On a disk, guessing "cold" wrongly costs more than guessing "cached" wrongly. On a
         * network mount, the page cache would break a large request into small round trips. */
        if (residency == TL_UNKNOWN && handle->mount->kind == TL_MOUNT_LOCAL)
            return BUFFERED;
    }
    return handle->refuses_direct ? REFUSED : DIRECT;
}

/* Threads take over from an engine that is refused. They also copy from the page cache, which never
 * waits, so that a queue would add only its own cost. */
static tl_status choose_engine(tl_read *read, tl_file_handle *handle) {
    const tl_strategy *strategy = read->strategy;
    tl_engine wanted = strategy->setting.engine;
    read->engine = wanted == TL_ENGINE_MAP ? &tl_map_engine : &tl_threads_engine;
    if (wanted == TL_ENGINE_CUFILE && tl_open_cufile_route(handle, strategy->gpu) &&
        read->route != COPY)
        read->engine = &tl_cufile_engine;
    if (wanted != TL_ENGINE_URING || read->queue->was_refused ||
        (read->route == COPY && !strategy->is_named))
        return TL_OK;
    int result = tl_queue_open(read->queue, &tl_uring_engine, strategy->depth);
    if (result == 0)
        read->engine = &tl_uring_engine;
    return result < 0 && strategy->is_named
               ? tl_fail_uring(read->failure, handle->file.path, result)
               : TL_OK;
}

/* Returns the range in a mapping if it is to be copied from there, and otherwise NULL. */
static const unsigned char *find_in_mapping(tl_file_handle *handle, const tl_strategy *strategy,
                                            uint64_t begin, uint64_t end) {
    if (!strategy->copies_from_mapping || strategy->is_named ||
        strategy->cache == TL_CACHE_BYPASS || end - begin < WORTH_MAPPING ||
        handle->mount->kind == TL_MOUNT_NETWORK ||
        tl_prober_ask(&handle->prober, &handle->file, begin, end) != TL_CACHED)
        return NULL;
    pthread_mutex_lock(&handle->lock);
    if (!handle->mapping && !handle->refuses_mapping)
        handle->refuses_mapping = tl_buffer_map(&handle->file, 0, handle->file.identity.size, true,
                                                &handle->mapping, NULL) != TL_OK;
    pthread_mutex_unlock(&handle->lock);
    return handle->mapping ? handle->mapping->data + begin : NULL;
}

/* Completing the read then finds a file that was cut short, before the mapping is touched. */
static bool read_nothing(tl_read *read) {
    (void)read;
    return true;
}

tl_status tl_route_prepare(tl_read *read, uint64_t begin, uint64_t end) {
    static const tl_engine_ops no_engine = {.submit = read_nothing};
    tl_file_handle *handle = (tl_file_handle *)read->handle;
    read->in_memory = find_in_mapping(handle, read->strategy, begin, end);
    if (read->in_memory) {
        read->route = COPY;
        read->is_cached = true;
        read->engine = &no_engine;
        return TL_OK;
    }
    read->route = (int)choose_route(handle, read->strategy->cache, begin, end);
    if (read->route == REFUSED && read->strategy->needs_direct)
        return TL_FAIL(read->failure, TL_ERROR_UNSUPPORTED,
                       "%s: the mount refuses O_DIRECT; use the auto engine, or keep the cache",
                       tl_show_string(handle->file.path).text);
    tl_status status = choose_engine(read, handle);
    read->reaches_device = read->engine == &tl_cufile_engine;
    read->is_cached = read->route == COPY;
    read->descriptor = handle->file.descriptor;
    if (read->route == DIRECT) {
        read->descriptor = handle->direct.descriptor;
        read->block = handle->direct.block;
        read->alignment = read->reaches_device ? 1 : handle->direct.memory_alignment;
    }
    return status;
}

static tl_stats stats_of(const tl_read *read, const tl_file_handle *handle) {
    bool used_cufile = read->engine == &tl_cufile_engine;
    return (tl_stats){
        .direct_bytes = read->route == DIRECT ? read->needed : 0,
        .copied_bytes = read->route == COPY ? read->needed : 0,
        .queued_bytes = read->engine == &tl_uring_engine ? read->needed : 0,
        .cufile_bytes = used_cufile ? read->needed : 0,
        .cufile_refusal = used_cufile ? NULL : handle->cufile_refusal,
        .direct_refused = read->route == REFUSED,
        .queue_refused = read->queue->was_refused,
    };
}

/* cuFile, and some mounts, take a file and refuse only its reads. */
tl_status tl_route_complete(tl_read *read) {
    tl_file_handle *handle = (tl_file_handle *)read->handle;
    if (read->code == 0) {
        read->stats = stats_of(read, handle);
        return handle->may_change ? TL_OK : tl_file_check(&handle->file, read->failure);
    }
    if (read->engine == &tl_cufile_engine && tl_cufile_refusal(read->code))
        handle->cufile_refusal = tl_cufile_refusal(read->code);
    else if (read->route == DIRECT && is_direct_refusal(read->code))
        handle->refuses_direct = true;
    else
        return tl_file_fail_read(&handle->file, read->code, read->failure);
    read->must_retry = true;
    return TL_OK;
}
