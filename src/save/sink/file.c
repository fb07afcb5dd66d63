/* The sink that writes to a file. With direct writes on, the whole blocks of a large write go
 * around the page cache, and only its edges through it. */
#include "save/sink/file.h"

#include <string.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "driver/cufile.h"
#include "memory/staging.h"
#include "os/mount.h"
#include "os/path.h"
#include "os/system.h"
#include "os/writing.h"

#define SHORTEST_DIRECT (256 * TL_KIB)
#define BOUNCE_SIZE (2 * TL_MIB)

enum {
    DIRECT_DEPTH = 8
};

typedef struct file_sink {
    tl_sink sink;
    tl_path path;
    tl_file file;   /* Its path is the one that errors show. */
    tl_file direct; /* Closed if direct writes are not wanted, or the mount refused to open it. */
    void *cufile;   /* Its handle for `direct`, or NULL. */
    _Atomic(const char *) cufile_refusal;
    size_t alignment;
    bool allocates_late;
    bool sync;
    bool sync_name;
    uint64_t reserved;
    atomic_bool refuses_direct;
    atomic_bool has_stray_bytes; /* A write that failed may have left bytes after those used. */
    /* A cached page must not be written while a direct write next to it is in flight: it could
     * be part of a larger one, which would later be written back with stale bytes. */
    pthread_rwlock_t cache_lock;
    tl_staging staging;
} file_sink;

static tl_status check_result(const file_sink *file, int result, const char *action,
                              tl_error *error) {
    return result == 0 ? TL_OK : tl_fail_system(error, -result, file->file.path, action);
}

static tl_status write_buffered(file_sink *file, uint64_t offset, const void *bytes, size_t size,
                                tl_error *error) {
    bool is_mixed = file->direct.descriptor >= 0 && size > 0;
    if (is_mixed)
        pthread_rwlock_wrlock(&file->cache_lock);
    int result = tl_write_fully(file->file.descriptor, bytes, size, offset);
    if (is_mixed)
        pthread_rwlock_unlock(&file->cache_lock);
    tl_status status = check_result(file, result, "write", error);
    if ((result == -ESPIPE || result == -EINVAL) && tl_mount_of(file->file.descriptor)->is_emulated)
        tl_error_append(error, "; this mount seems to take writes only in order" TL_BUCKET_HINT);
    return status;
}

/* After a failure the ordinary way takes over, and names the cause if it meets it too. */
static bool write_with_cufile(tl_sink *sink, uint64_t offset, const void *bytes, size_t size) {
    file_sink *file = (file_sink *)sink;
    if (file->cufile_refusal)
        return false;
    pthread_rwlock_rdlock(&file->cache_lock);
    int code = tl_cufile_transfer_fully(file->cufile, true, bytes, 0, size, offset);
    pthread_rwlock_unlock(&file->cache_lock);
    if (code != 0)
        file->cufile_refusal =
            tl_cufile_refusal(code) ? tl_cufile_refusal(code) : "a write through cuFile failed";
    return code == 0;
}

static tl_status write_direct(file_sink *file, uint64_t offset, const void *bytes, size_t size,
                              tl_error *error) {
    if (file->cufile && write_with_cufile(&file->sink, offset, bytes, size))
        return TL_OK;
    pthread_rwlock_rdlock(&file->cache_lock);
    int result = tl_write_fully(file->direct.descriptor, bytes, size, offset);
    pthread_rwlock_unlock(&file->cache_lock);
    if (result != -EINVAL && result != -EOPNOTSUPP && result != -EFAULT)
        return check_result(file, result, "write", error);
    file->refuses_direct = true;
    return write_buffered(file, offset, bytes, size, error);
}

static tl_status write_blocks(file_sink *file, uint64_t offset, const unsigned char *bytes,
                              size_t size, tl_error *error) {
    if ((uintptr_t)bytes % file->direct.memory_alignment == 0)
        return write_direct(file, offset, bytes, size, error);
    tl_buffer *bounce = NULL;
    tl_status status = tl_staging_take(&file->staging, BOUNCE_SIZE, true, &bounce, error);
    for (size_t done = 0; status == TL_OK && done < size; done += BOUNCE_SIZE) {
        size_t some = tl_min(size - done, BOUNCE_SIZE);
        memcpy(bounce->data, bytes + done, some);
        status = write_direct(file, offset + done, bounce->data, some, error);
    }
    if (bounce)
        tl_staging_give_back(&file->staging, bounce);
    return status;
}

static tl_status write_at(tl_sink *sink, uint64_t offset, const void *bytes, size_t size,
                          tl_error *error) {
    file_sink *file = (file_sink *)sink;
    size_t block = tl_max(file->direct.block, tl_sys_page_size());
    size_t head = size;
    size_t body = 0;
    if (file->direct.descriptor >= 0 && !file->refuses_direct &&
        size >= tl_max(SHORTEST_DIRECT, 2 * block)) {
        head = tl_round_up(offset, block) - offset;
        body = tl_round_down(size - head, block);
    }
    const unsigned char *tail = (const unsigned char *)bytes + head + body;
    tl_status status = body ? write_blocks(file, offset + head, tail - body, body, error) : TL_OK;
    if (status == TL_OK)
        status = write_buffered(file, offset, bytes, head, error);
    if (status == TL_OK)
        status = write_buffered(file, offset + head + body, tail, size - head - body, error);
    if (status != TL_OK)
        file->has_stray_bytes = true;
    return status;
}

static int trim(file_sink *file) {
    int result = tl_sys_truncate(file->file.descriptor, file->sink.used);
    file->has_stray_bytes = result < 0;
    file->reserved = 0;
    return result;
}

static void rewind_to(tl_sink *sink, uint64_t end) {
    sink->used = end;
    trim((file_sink *)sink);
}

/* The gap is a hole, which reads as zeros. */
static tl_status append(tl_sink *sink, const void *bytes, size_t size, uint64_t *offset,
                        tl_error *error) {
    file_sink *file = (file_sink *)sink;
    *offset = tl_round_up(*offset, file->alignment);
    int result = *offset > INT64_MAX - size ? -EFBIG : file->has_stray_bytes ? trim(file) : 0;
    if (result < 0)
        return check_result(file, result, "write", error);
    tl_status status = write_at(sink, *offset, bytes, size, error);
    if (status != TL_OK)
        trim(file);
    return status;
}

static tl_status read_at(tl_sink *sink, uint64_t offset, void *bytes, size_t size,
                         tl_error *error) {
    tl_file *file = &((file_sink *)sink)->file;
    tl_error cause;
    if (tl_file_read(file, bytes, size, offset, &cause) == TL_OK)
        return TL_OK;
    return tl_fail_system(error, cause.system_code ? cause.system_code : EIO, file->path,
                          "read back what was written");
}

/* With the file at its full size, file systems let direct writes run side by side. */
static tl_status reserve(tl_sink *sink, uint64_t end, tl_error *error) {
    file_sink *file = (file_sink *)sink;
    uint64_t start = tl_max(file->reserved, sink->used);
    if (end <= start || (file->allocates_late && end - start < SHORTEST_DIRECT))
        return TL_OK;
    if (file->allocates_late) { /* Writes that do not change the size are quicker. */
        file->reserved = tl_sys_truncate(file->file.descriptor, end) == 0 ? end : file->reserved;
        return TL_OK;
    }
    int result =
        end > INT64_MAX ? -EFBIG : tl_sys_fallocate(file->file.descriptor, 0, start, end - start);
    file->reserved = end;
    if (tl_status_of_errno(-result) != TL_ERROR_FULL)
        return TL_OK;
    trim(file);
    return check_result(file, result, "make room for the file", error);
}

/* ext4 and XFS can, in whole blocks. */
static bool insert(tl_sink *sink, uint64_t offset, uint64_t distance) {
    file_sink *file = (file_sink *)sink;
    return (file->reserved <= sink->used || trim(file) == 0) &&
           tl_sys_fallocate(file->file.descriptor, FALLOC_FL_INSERT_RANGE, offset, distance) == 0;
}

/* A network mount reports a failed write as late as the close. */
static int release(file_sink *file) {
    tl_cufile_drop_file(file->cufile);
    int direct = file->direct.descriptor >= 0 ? tl_sys_close(file->direct.descriptor) : 0;
    int buffered = file->file.descriptor >= 0 ? tl_sys_close(file->file.descriptor) : 0;
    tl_staging_free(&file->staging);
    pthread_rwlock_destroy(&file->cache_lock);
    return direct < 0 ? direct : buffered;
}

static void abandon(tl_sink *sink) {
    release((file_sink *)sink);
    free(sink);
}

static tl_status close_sink(tl_sink *sink, tl_error *error) {
    file_sink *file = (file_sink *)sink;
    int result = file->has_stray_bytes || file->reserved > sink->used ? trim(file) : 0;
    tl_status status = check_result(file, result, "set the file's size", error);
    if (status == TL_OK && file->sync)
        status = check_result(file, tl_sys_sync(file->file.descriptor), "sync the file", error);
    result = release(file);
    if (status == TL_OK)
        status = check_result(file, result, "close the file", error);
    if (status == TL_OK && file->sync_name)
        status = check_result(file, tl_sync_folder(tl_path_folder(file->path.text).text),
                              "sync its folder", error);
    free(file);
    return status;
}

const char *tl_file_sink_fallback(const tl_sink *sink) {
    return sink->ops->close == close_sink ? ((const file_sink *)sink)->cufile_refusal : NULL;
}

tl_status tl_file_sink_finish(tl_sink *sink, tl_status status, tl_error *error) {
    if (status == TL_OK)
        return close_sink(sink, error);
    tl_sink_abandon(sink);
    return status;
}

static tl_status keep_access(const file_sink *file, const struct statx *old_file, tl_error *error) {
    if (file->file.owner == old_file->stx_uid && file->file.group == old_file->stx_gid &&
        file->file.mode == old_file->stx_mode)
        return TL_OK;
    int result = tl_set_access(file->file.descriptor, old_file->stx_uid, old_file->stx_gid,
                               old_file->stx_mode & 0777);
    return check_result(file, result, "keep the file's mode", error);
}

static tl_status open_files(file_sink *file, const tl_file_setup *setup, tl_error *error) {
    tl_status status = tl_file_open(
        &file->file, setup->path, O_RDWR | O_CREAT | (setup->truncates ? O_TRUNC : 0), NULL, error);
    file->file.path = file->path.text;
    if (status != TL_OK)
        return status;
    if (setup->direct && tl_file_open(&file->direct, setup->path, O_RDWR | O_DIRECT,
                                      &file->file.identity, NULL) == TL_OK)
        file->sink.depth = DIRECT_DEPTH;
    else
        file->sink.serialises_writes = true; /* A write to the page cache holds the inode's lock. */
    if (setup->uses_cufile)
        file->cufile_refusal = file->direct.descriptor < 0
                                   ? "the mount refuses O_DIRECT"
                                   : tl_cufile_add_file(file->direct.descriptor, &file->cufile);
    if (file->cufile)
        file->sink.write_from_gpu = write_with_cufile;
    return setup->old_file ? keep_access(file, setup->old_file, error) : TL_OK;
}

tl_status tl_file_sink_create(const tl_file_setup *setup, tl_sink **sink, tl_error *error) {
    static const tl_sink_ops ops = {append,    write_at, read_at,    reserve,
                                    rewind_to, insert,   close_sink, abandon};
    file_sink *file = tl_allocate(1, sizeof *file);
    if (!file)
        return tl_fail_memory(error);
    *file =
        (file_sink){.sink = {.ops = &ops, .used = setup->used, .depth = 1},
                    .path = tl_path_join("", setup->shown_path ? setup->shown_path : setup->path),
                    .direct.descriptor = -1,
                    .alignment = tl_max(setup->alignment, 1),
                    .allocates_late = setup->allocates_late,
                    .sync = setup->sync,
                    .sync_name = setup->sync_name,
                    .cache_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    tl_staging_init(&file->staging, NULL, BOUNCE_SIZE);
    tl_status status = open_files(file, setup, error);
    if (status == TL_OK)
        *sink = &file->sink;
    else
        tl_sink_abandon(&file->sink);
    return status;
}

tl_status tl_file_sink_open(const char *path, size_t alignment, const tl_file_sink_options *given,
                            tl_sink **sink, tl_error *error) {
    if (sink)
        *sink = NULL;
    if (!path || !sink)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_file_sink_open needs a path and an output");
    tl_file_sink_options options;
    tl_path absolute;
    tl_status status =
        tl_options_copy(&options, sizeof options, given, "tl_file_sink_options", error);
    if (status == TL_OK)
        status = tl_sink_check_alignment(alignment, error);
    if (status == TL_OK)
        status = tl_path_absolute(path, &absolute, error);
    if (status == TL_OK)
        status = tl_path_follow(&absolute, error);
    if (status != TL_OK)
        return status;
    /* A link that is left leads to a blob that others share. */
    int result =
        tl_sys_read_link(absolute.text, &(char){0}, 1) > 0 ? tl_sys_unlink(absolute.text) : 0;
    if (result < 0)
        return tl_fail_system(error, -result, absolute.text, "replace the link");
    tl_file_setup setup = {.path = absolute.text,
                           .alignment = alignment,
                           .direct = options.direct,
                           .truncates = true,
                           .sync = options.durable,
                           .sync_name = options.durable};
    status = tl_file_sink_create(&setup, sink, error);
    if (status == TL_OK)
        status = reserve(*sink, options.expected_size, error);
    if (status != TL_OK) {
        tl_sink_abandon(*sink);
        *sink = NULL;
    }
    return status;
}
