#include "source/file/file.h"

#include "base/error.h"
#include "base/heap.h"
#include "driver/cufile.h"
#include "os/system.h"
#include "source/file/choose.h"
#include "source/file/route.h"

enum {
    MOST_IDLE_HANDLES = 16,
    CACHE_SAMPLES = 16,
};

const tl_file_source *tl_as_file_source(const tl_source *source) {
    return source->ops == &tl_file_source_ops ? (const tl_file_source *)source : NULL;
}

tl_file_handle *tl_as_file_handle(tl_handle *handle) {
    return handle && tl_as_file_source(handle->source) ? (tl_file_handle *)handle : NULL;
}

static tl_status open_source(void *context, const char *path, struct iovec head,
                             tl_cancel_check cancel_check, tl_source **result, tl_error *error) {
    (void)context, (void)cancel_check;
    tl_file_source *source = tl_source_create(&tl_file_source_ops, sizeof *source, path);
    if (!source)
        return tl_fail_memory(error);
    tl_file *file = &source->file;
    tl_status status = tl_file_open(file, source->base.path, 0, NULL, error);
    if (status == TL_OK) {
        /* Readahead would run on into the tensors. */
        source->advice = POSIX_FADV_RANDOM;
        tl_sys_fadvise(file->descriptor, 0, 0, POSIX_FADV_RANDOM);
        status =
            tl_file_read(file, head.iov_base, tl_min(head.iov_len, file->identity.size), 0, error);
    }
    if (status != TL_OK) {
        tl_source_free(&source->base);
        return status;
    }
    source->mount = tl_mount_of(file->descriptor);
    source->base.size = file->identity.size;
    source->base.version = file->identity.modified;
    source->base.drive = file->identity.device;
    source->base.on_network = source->mount->kind == TL_MOUNT_NETWORK;
    *result = &source->base;
    return TL_OK;
}

static void close_source(tl_source *source, bool may_hold) {
    tl_file *file = &((tl_file_source *)source)->file;
    tl_context *context = atomic_exchange(&((tl_file_source *)source)->context, NULL);
    tl_context_drop(context, source);
    tl_context_unref(context);
    if (!may_hold || (uint64_t)file->descriptor >= tl_sys_most_files() / 2)
        tl_file_close(file);
}

tl_status tl_file_source_open(const tl_source *source, tl_file *file, tl_error *error) {
    const tl_file *held = &((const tl_file_source *)source)->file;
    if (held->descriptor < 0)
        return tl_file_open(file, source->path, 0, &held->identity, error);
    *file = *held;
    file->is_borrowed = true;
    return TL_OK;
}

static tl_status read_rows(const tl_source *source, void *bytes, size_t size, uint64_t offset,
                           size_t count, uint64_t stride, tl_error *error) {
    tl_file file;
    tl_status status = tl_file_source_open(source, &file, error);
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status = tl_file_read(&file, (char *)bytes + i * size, size, offset + i * stride, error);
    if (status == TL_OK)
        status = tl_file_check(&file, error);
    tl_file_close(&file);
    return status;
}

static tl_status read_range(const tl_source *source, void *bytes, size_t size, uint64_t offset,
                            tl_cancel_check cancel_check, tl_error *error) {
    (void)cancel_check;
    return read_rows(source, bytes, size, offset, 1, 0, error);
}

static tl_status check(const tl_source *source, tl_cancel_check cancel_check, tl_error *error) {
    (void)cancel_check;
    return tl_file_check_path(&((const tl_file_source *)source)->file, error);
}

static tl_status map(const tl_source *source, uint64_t offset, size_t size, bool is_sparse,
                     tl_buffer **buffer, tl_error *error) {
    tl_file file;
    tl_status status = tl_file_source_open(source, &file, error);
    if (status == TL_OK)
        status = tl_buffer_map(&file, offset, size, is_sparse, buffer, error);
    tl_file_close(&file);
    return status;
}

static tl_file_handle *handle_of(tl_resource *resource) {
    return (tl_file_handle *)((char *)resource - offsetof(tl_file_handle, resource));
}

/* Its source may be gone by now. */
static void destroy_handle(tl_resource *resource) {
    tl_file_handle *handle = handle_of(resource);
    tl_buffer_release(handle->mapping);
    tl_cufile_drop_file(handle->cufile);
    tl_file_close(&handle->file);
    tl_file_close(&handle->direct);
    pthread_mutex_destroy(&handle->lock);
    free(handle);
}

static const tl_resource_kind handle_kind = {destroy_handle};

static void close_handle(tl_handle *base) {
    tl_file_handle *handle = (tl_file_handle *)base;
    tl_context_give(handle->context, &handle->resource, MOST_IDLE_HANDLES);
}

/* Returns the context if it may keep the source's handles, which the source drops when it closes.
 * Each load must open a file again that is not held, to see what is at its path. */
static tl_context *enlist(tl_file_source *source, tl_context *context) {
    if (source->file.descriptor < 0 || !tl_context_lasts(context))
        return NULL;
    /* A parent's context keeps its reference, since another thread may be looking at it. */
    tl_context *enlisted = source->context;
    if (!enlisted || tl_context_is_inherited(enlisted)) {
        tl_context *retained = tl_context_retain(context);
        if (!atomic_compare_exchange_strong(&source->context, &enlisted, retained))
            tl_context_unref(retained);
    }
    return source->context == context ? context : NULL;
}

static tl_status create_handle(const tl_source *source, const tl_strategy *strategy,
                               size_t policies, tl_file_handle **result, tl_error *error) {
    tl_file_handle *handle = tl_allocate(1, sizeof *handle);
    if (!handle)
        return tl_fail_memory(error);
    *handle = (tl_file_handle){.resource = {&handle_kind, source, .capacity = policies},
                               .direct.descriptor = -1,
                               .mount = ((const tl_file_source *)source)->mount,
                               .lock = PTHREAD_MUTEX_INITIALIZER};
    tl_status status = tl_file_source_open(source, &handle->file, error);
    handle->base = (tl_handle){source, handle->file.block};
    if (status == TL_OK)
        status = tl_open_routes(handle, strategy, error);
    if (status == TL_OK)
        *result = handle;
    else
        destroy_handle(&handle->resource);
    return status;
}

static tl_status open_handle(const tl_source *source, const tl_strategy *strategy,
                             tl_handle **result, tl_error *error) {
    /* Each policy opens all that the one before it does. */
    static const size_t policies[] = {
        [TL_CACHE_KEEP] = 1, [TL_CACHE_AUTO] = 2, [TL_CACHE_BYPASS] = 3};
    tl_context *context = enlist((tl_file_source *)source, strategy->context);
    tl_resource *idle = tl_context_take(context, &handle_kind, source, policies[strategy->cache]);
    tl_file_handle *handle = idle ? handle_of(idle) : NULL;
    tl_status status =
        idle ? TL_OK : create_handle(source, strategy, policies[strategy->cache], &handle, error);
    if (status != TL_OK)
        return status;
    handle->context = context;
    tl_advise_readahead(handle, strategy);
    *result = &handle->base;
    return TL_OK;
}

static bool is_cached(const tl_source *source) {
    tl_file_handle *handle = NULL;
    tl_strategy strategy = {.cache = TL_CACHE_AUTO, .is_sparse = true, .threads = 1};
    if (create_handle(source, &strategy, 0, &handle, NULL) != TL_OK)
        return false;
    tl_advise_readahead(handle, &strategy);
    bool are_all = true;
    for (uint64_t i = 0, step = source->size / CACHE_SAMPLES; are_all && i < CACHE_SAMPLES; i++) {
        uint64_t at = i * step + step / 2;
        are_all = tl_prober_ask(&handle->prober, &handle->file, at, at + 1) == TL_CACHED;
    }
    destroy_handle(&handle->resource);
    return are_all;
}

const tl_source_ops tl_file_source_ops = {
    .open = open_source,
    .close = close_source,
    .read = read_range,
    .read_rows = read_rows,
    .check = check,
    .map = map,
    .is_cached = is_cached,
    .choose_strategy = tl_choose_file_strategy,
    .open_handle = open_handle,
    .close_handle = close_handle,
    .prepare = tl_route_prepare,
    .complete = tl_route_complete,
};
