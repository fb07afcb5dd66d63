#include "os/file.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "os/mount.h"
#include "os/system.h"

static uint64_t nanoseconds(struct statx_timestamp time) {
    return (uint64_t)time.tv_sec * TL_SECOND + time.tv_nsec;
}

static tl_identity identity_of(const struct statx *status) {
    return (tl_identity){
        .device = (uint64_t)status->stx_dev_major << 32 | status->stx_dev_minor,
        .inode = status->stx_ino,
        .size = status->stx_size,
        .born = status->stx_mask & STATX_BTIME ? nanoseconds(status->stx_btime) : 0,
        .modified = nanoseconds(status->stx_mtime),
        .changed = nanoseconds(status->stx_ctime),
    };
}

int tl_identify(const char *path, tl_identity *identity) {
    struct statx status;
    int result = tl_sys_stat(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC, &status);
    if (result == 0)
        *identity = identity_of(&status);
    return result;
}

bool tl_is_same_file(const char *a, const char *b) {
    char real[2][PATH_MAX];
    tl_identity found[2];
    if (!realpath(a, real[0]) || !realpath(b, real[1]))
        return false;
    return strcmp(real[0], real[1]) == 0 ||
           (tl_identify(real[0], &found[0]) == 0 && tl_identify(real[1], &found[1]) == 0 &&
            found[0].device == found[1].device && found[0].inode == found[1].inode);
}

static bool is_replaced(int descriptor, const tl_identity *then, const tl_identity *now) {
    if (then->device != now->device || (then->born && now->born && then->born != now->born))
        return true;
    return then->inode != now->inode &&
           (then->changed != now->changed || !tl_mount_of(descriptor)->is_emulated);
}

/* On a network mount, an open file does not outlive its removal by another machine. */
static tl_status fail_open_file(const tl_file *file, int code, const char *action,
                                tl_error *error) {
    if (code != ENOENT && code != ESTALE)
        return tl_fail_system(error, code, file->path, action);
    return TL_FAIL(error, TL_ERROR_CHANGED, "%s: the file was removed after it was opened",
                   tl_show_string(file->path).text);
}

static tl_status compare(const tl_file *file, const tl_identity *then, const tl_identity *now,
                         tl_error *error) {
    const char *path = file->path;
    bool replaced = is_replaced(file->descriptor, then, now);
    if (!replaced && now->size < then->size)
        return TL_FAIL(error, TL_ERROR_CHANGED,
                       "%s: the file was cut short after it was opened, from %" PRIu64
                       " bytes to %" PRIu64,
                       tl_show_string(path).text, then->size, now->size);
    if (replaced || now->size != then->size || now->modified != then->modified)
        return TL_FAIL(error, TL_ERROR_CHANGED,
                       "%s: the file was %s after it was opened; open the model again",
                       tl_show_string(path).text, replaced ? "replaced" : "modified");
    return TL_OK;
}

/* 4096 suits nearly every device, and spares those that emulate 512-byte sectors. Memory is never
 * taken to need less than 512: a finer alignment splits sectors across pages. */
static void learn_alignment(tl_file *file, const struct statx *status) {
    file->block = 4096;
    file->memory_alignment = 4096;
#ifdef STATX_DIOALIGN
    if (status->stx_mask & STATX_DIOALIGN && tl_is_power_of_two(status->stx_dio_offset_align) &&
        tl_is_power_of_two(status->stx_dio_mem_align)) {
        file->block = tl_max(status->stx_dio_offset_align, 4096);
        file->memory_alignment = tl_max(status->stx_dio_mem_align, 512);
    }
#else
    (void)status;
#endif
}

/* A network mount that is made to ask drops the pages that it has of an older file of this name. */
static tl_status examine(tl_file *file, int flags, const tl_identity *expected, tl_error *error) {
    struct statx status;
    int result = tl_sys_stat(file->descriptor, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, &status);
    if (result < 0)
        return fail_open_file(file, -result, "examine the file", error);
    if (!S_ISREG(status.stx_mode))
        return TL_FAIL(error, TL_ERROR_FORMAT, "%s: this is %s, not a regular file",
                       tl_show_string(file->path).text,
                       S_ISDIR(status.stx_mode) ? "a folder" : "a pipe or a device");
    /* With O_NONBLOCK left on, io_uring would fail reads that have to wait. */
    result = tl_sys_set_flags(file->descriptor, flags & O_DIRECT);
    if (result < 0)
        return tl_fail_system(error, -result, file->path, "open");
    file->identity = identity_of(&status);
    file->owner = status.stx_uid;
    file->group = status.stx_gid;
    file->mode = status.stx_mode;
    learn_alignment(file, &status);
    return expected ? compare(file, expected, &file->identity, error) : TL_OK;
}

tl_status tl_file_open(tl_file *file, const char *path, int flags, const tl_identity *expected,
                       tl_error *error) {
    *file = (tl_file){.path = path, .descriptor = tl_sys_open(path, O_NONBLOCK | flags)};
    if (file->descriptor < 0 && (expected || file->descriptor == -ESTALE))
        return fail_open_file(file, -file->descriptor, "open", error);
    if (file->descriptor < 0)
        return tl_fail_system(error, -file->descriptor, path, "open");
    tl_status status = examine(file, flags, expected, error);
    if (status != TL_OK)
        tl_file_close(file);
    return status;
}

tl_status tl_file_reopen(tl_file *copy, const tl_file *file, int flags, tl_error *error) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->descriptor);
    tl_status status = tl_file_open(copy, link, flags, &file->identity, NULL);
    copy->path = file->path;
    /* A sandbox may have no /proc. */
    return status == TL_OK ? TL_OK : tl_file_open(copy, file->path, flags, &file->identity, error);
}

void tl_file_close(tl_file *file) {
    if (file->descriptor >= 0 && !file->is_borrowed)
        tl_sys_close(file->descriptor);
    file->descriptor = -1;
}

/* Compares the file with the one at `path`, or with its own descriptor if that is empty. */
static tl_status check(const tl_file *file, const char *path, int freshness, tl_error *error) {
    struct statx status;
    int result = tl_sys_stat(path[0] ? AT_FDCWD : file->descriptor, path, AT_EMPTY_PATH | freshness,
                             &status);
    if (result < 0)
        return fail_open_file(file, -result, "examine the file", error);
    tl_identity now = identity_of(&status);
    return compare(file, &file->identity, &now, error);
}

tl_status tl_file_check(const tl_file *file, tl_error *error) {
    /* This follows every read, so it must not cost a network mount a round trip. */
    return check(file, "", AT_STATX_DONT_SYNC, error);
}

tl_status tl_file_check_path(const tl_file *file, tl_error *error) {
    return check(file, file->path, AT_STATX_FORCE_SYNC, error);
}

tl_status tl_file_fail_read(const tl_file *file, int code, tl_error *error) {
    if (check(file, "", AT_STATX_FORCE_SYNC, error) == TL_ERROR_CHANGED)
        return TL_ERROR_CHANGED;
    if (code == ENODATA)
        return TL_FAIL(error, TL_ERROR_IO,
                       "%s: the file gives fewer than the %" PRIu64 " bytes that it claims",
                       tl_show_string(file->path).text, file->identity.size);
    return fail_open_file(file, code, "read", error);
}

tl_status tl_file_read(const tl_file *file, void *bytes, size_t size, uint64_t offset,
                       tl_error *error) {
    for (size_t done = 0, interruptions = 0; done < size;) {
        struct iovec rest = {(char *)bytes + done, size - done};
        ssize_t result = tl_sys_read(file->descriptor, &rest, 1, offset + done, 0);
        interruptions = result == -EINTR ? interruptions + 1 : 0;
        if (result > 0)
            done += (size_t)result;
        else if (result != -EINTR || interruptions == TL_MOST_INTERRUPTIONS)
            return tl_file_fail_read(file, result == 0 ? ENODATA : (int)-result, error);
    }
    return TL_OK;
}

bool tl_file_has_bytes(const char *path, const void *bytes, size_t size) {
    tl_file file;
    char *found = NULL;
    bool has_them = tl_file_open(&file, path, 0, NULL, NULL) == TL_OK &&
                    file.identity.size == size && (found = tl_allocate(size, 1)) &&
                    tl_file_read(&file, found, size, 0, NULL) == TL_OK &&
                    memcmp(found, bytes, size) == 0;
    free(found);
    tl_file_close(&file);
    return has_them;
}

bool tl_read_setting(const char *path, char *text, size_t capacity) {
    int descriptor = tl_sys_open(path, O_RDONLY);
    if (descriptor < 0)
        return false;
    ssize_t size = tl_sys_read(descriptor, &(struct iovec){text, capacity - 1}, 1, 0, 0);
    tl_sys_close(descriptor);
    text[size > 0 ? size : 0] = '\0';
    return size > 0;
}
