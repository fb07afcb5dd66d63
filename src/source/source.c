#include "source/source.h"

#include "base/error.h"
#include "driver/cufile.h"
#include "os/system.h"

bool tl_is_direct_refusal(int code) {
    return code == EINVAL || code == EOPNOTSUPP;
}

static tl_status open_direct(tl_source *source, tl_error *error) {
    tl_error cause;
    const tl_file *file = &source->file;
    if ((file->is_borrowed ? tl_file_reopen(&source->direct, file, O_DIRECT, &cause)
                           : tl_file_open(&source->direct, file->path, O_DIRECT, &file->identity,
                                          &cause)) == TL_OK)
        return TL_OK;
    source->refuses_direct = true;
    /* A file that is held can be read through its own descriptor, whatever is at its path. */
    return file->is_borrowed || tl_is_direct_refusal(cause.system_code) ? TL_OK
                                                                        : tl_fail_as(error, &cause);
}

tl_status tl_source_open(tl_source *source, const tl_file *file, const tl_mount *mount,
                         tl_cache cache, bool is_sparse, tl_error *error) {
    *source = (tl_source){.file = *file, .direct.descriptor = -1, .mount = mount, .cache = cache};
    tl_prober_init(&source->prober, mount);
    if (mount == &tl_remote_mount || (mount->kind == TL_MOUNT_MEMORY && cache != TL_CACHE_BYPASS))
        return TL_OK;
    tl_status status = cache != TL_CACHE_KEEP ? open_direct(source, error) : TL_OK;
    if (status != TL_OK)
        tl_source_close(source);
    else if (is_sparse || source->direct.descriptor >= 0)
        tl_sys_fadvise(source->file.descriptor, 0, 0, POSIX_FADV_RANDOM);
    else if (file->is_borrowed)
        tl_sys_fadvise(source->file.descriptor, 0, 0, POSIX_FADV_NORMAL);
    return status;
}

void tl_source_register(tl_source *source) {
    const tl_file *file = source->direct.descriptor >= 0 ? &source->direct : &source->file;
    if (!source->cufile && !source->cufile_refusal)
        source->cufile_refusal = tl_cufile_add_file(file->descriptor, &source->cufile);
}

void tl_source_close(tl_source *source) {
    tl_cufile_drop_file(source->cufile);
    tl_file_close(&source->file);
    tl_file_close(&source->direct);
}

tl_route tl_source_route(tl_source *source, uint64_t begin, uint64_t end) {
    if (source->mount == &tl_remote_mount)
        return TL_ROUTE_REMOTE;
    if (source->cache != TL_CACHE_BYPASS && source->mount->kind == TL_MOUNT_MEMORY)
        return TL_ROUTE_COPY;
    if (source->cache == TL_CACHE_KEEP)
        return TL_ROUTE_BUFFERED;
    if (source->cache == TL_CACHE_AUTO) {
        tl_residency residency = tl_prober_ask(&source->prober, &source->file, begin, end);
        if (residency == TL_CACHED)
            return TL_ROUTE_COPY;
        /* On a disk, guessing "cold" wrongly costs more than guessing "cached" wrongly. On a
         * network mount, the page cache would break a large request into small round trips. */
        if (residency == TL_UNKNOWN && source->mount->kind == TL_MOUNT_LOCAL)
            return TL_ROUTE_BUFFERED;
    }
    return source->refuses_direct ? TL_ROUTE_REFUSED : TL_ROUTE_DIRECT;
}
