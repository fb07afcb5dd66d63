#include "seam.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifdef TL_HAVE_LIBURING
#include <liburing.h>
#endif

#include "base/arithmetic.h"
#include "os/system.h"
#include "source/engine.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

seam_state seam;

static bool fails(void) {
    long failing = seam.failing_call;
    long number = failing ? ++seam.calls : 0;
    if (failing && number == failing && seam.kills)
        raise(SIGKILL);
    return failing && (number == failing || (number > failing && seam.keep_failing));
}

static void visit(const char *path, const char *to) {
    if (seam.before_path)
        seam.before_path(path, to);
}

/* These two return 0 or a negative errno. */
static int change(const char *call, const char *path, const char *to) {
    visit(path, to);
    if (fails())
        return -EIO;
    return seam.before_change ? -seam.before_change(call, path, to) : 0;
}

static int change_open_file(const char *call, int descriptor) {
    char link[32];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if ((seam.before_change || seam.before_path) && readlink(link, path, sizeof path - 1) < 0)
        return -errno;
    return change(call, path, NULL);
}

static bool is_direct(int descriptor) {
    return fcntl(descriptor, F_GETFL) & O_DIRECT;
}

static bool is_of_the_system(const char *path) {
    static const char *const starts[] = {"/proc/", "/sys/", "/run/udev", "/dev/nvidia"};
    for (size_t i = 0; i < TL_COUNT_OF(starts); i++) {
        if (strncmp(path, starts[i], strlen(starts[i])) == 0)
            return strncmp(path, "/proc/self/fd/", 14) != 0;
    }
    return false;
}

WRAP(void *, malloc, size_t size) {
    return fails() ? NULL : __real_malloc(size);
}

WRAP(void *, calloc, size_t count, size_t size) {
    return fails() ? NULL : __real_calloc(count, size);
}

WRAP(void *, realloc, void *memory, size_t size) {
    return fails() ? NULL : __real_realloc(memory, size);
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size) {
    return fails() ? NULL : __real_aligned_alloc(alignment, size);
}

WRAP(int, tl_sys_open, const char *path, int flags) {
    visit(path, NULL);
    if (fails())
        return -EMFILE;
    if (flags & O_DIRECT && seam.direct_open)
        return -seam.direct_open;
    char moved[PATH_MAX];
    if (seam.system_root && is_of_the_system(path)) {
        snprintf(moved, sizeof moved, "%s%s", seam.system_root, path);
        path = moved;
    }
    int descriptor = __real_tl_sys_open(path, flags);
    seam.opens++;
    long open_files = descriptor >= 0 ? ++seam.open_files : 0;
    if (open_files > seam.most_open_files)
        seam.most_open_files = open_files;
    return descriptor;
}

WRAP(int, tl_sys_close, int descriptor) {
    seam.open_files--;
    int result = __real_tl_sys_close(descriptor);
    return fails() ? -EIO : seam.close ? -seam.close : result;
}

WRAP(int, tl_sys_set_flags, int descriptor, int flags) {
    return fails() ? -EIO : __real_tl_sys_set_flags(descriptor, flags);
}

WRAP(int, tl_sys_stat, int folder, const char *path, int flags, struct statx *status) {
    visit(path, NULL);
    int result = fails() ? -EIO : __real_tl_sys_stat(folder, path, flags, status);
    static atomic_ulong looks;
    if (seam.fresh_inodes)
        status->stx_ino = ++looks;
    return result;
}

WRAP(int, tl_sys_statfs, int descriptor, const char *path, struct statfs *status) {
    int result = fails() ? -EIO : __real_tl_sys_statfs(descriptor, path, status);
    if (seam.file_system)
        status->f_type = seam.file_system;
    return result;
}

WRAP(int, tl_sys_access, const char *path, int mode) {
    char moved[PATH_MAX];
    if (seam.system_root && is_of_the_system(path)) {
        snprintf(moved, sizeof moved, "%s%s", seam.system_root, path);
        path = moved;
    }
    return fails() ? -EIO : __real_tl_sys_access(path, mode);
}

WRAP(int, tl_sys_working_folder, char *path, size_t capacity) {
    return fails() ? -EACCES : __real_tl_sys_working_folder(path, capacity);
}

WRAP(ssize_t, tl_sys_read, int file, const struct iovec *parts, int count, uint64_t at, int flags) {
    if (fails())
        return -EIO;
    if (flags & RWF_NOWAIT && seam.nowait)
        return -seam.nowait;
    ssize_t result = __real_tl_sys_read(file, parts, count, at, flags);
    seam.bytes_read += result > 0 ? result : 0;
    return result;
}

WRAP(int, tl_sys_fadvise, int descriptor, uint64_t offset, uint64_t size, int advice) {
    return fails() ? -EIO : __real_tl_sys_fadvise(descriptor, offset, size, advice);
}

WRAP(ssize_t, tl_sys_cachestat, int descriptor, uint64_t offset, uint64_t size) {
    if (seam.cachestat)
        return -seam.cachestat;
    return fails() ? -EIO : __real_tl_sys_cachestat(descriptor, offset, size);
}

WRAP(ssize_t, tl_sys_write, int descriptor, const void *bytes, size_t size, uint64_t offset) {
    static _Thread_local unsigned attempts;
    int result = change_open_file("write", descriptor);
    if (result < 0)
        return result;
    if (seam.direct_write && is_direct(descriptor))
        return -seam.direct_write;
    if (seam.longest_write && attempts++ % 2 == 0)
        return -EINTR;
    if (seam.full_at && offset >= seam.full_at)
        return -ENOSPC;
    size = seam.longest_write ? tl_min(size, seam.longest_write) : size;
    size = seam.full_at ? tl_min(size, seam.full_at - offset) : size;
    ssize_t written = __real_tl_sys_write(descriptor, bytes, size, offset);
    seam.direct_bytes_written += written > 0 && is_direct(descriptor) ? written : 0;
    return written;
}

WRAP(int, tl_sys_fallocate, int descriptor, int mode, uint64_t offset, uint64_t size) {
    if (seam.fallocate)
        return -seam.fallocate;
    return fails() ? -ENOSPC : __real_tl_sys_fallocate(descriptor, mode, offset, size);
}

WRAP(int, tl_sys_truncate, int descriptor, uint64_t size) {
    return fails() ? -EIO : __real_tl_sys_truncate(descriptor, size);
}

WRAP(int, tl_sys_sync, int descriptor) {
    int result = change_open_file("sync", descriptor);
    return result < 0 ? result : __real_tl_sys_sync(descriptor);
}

WRAP(int, tl_sys_flock, int descriptor, int operation) {
    if (seam.flock)
        return -seam.flock;
    return fails() ? -EIO : __real_tl_sys_flock(descriptor, operation);
}

WRAP(int, tl_sys_set_mode, int descriptor, mode_t mode) {
    return fails() ? -EIO : __real_tl_sys_set_mode(descriptor, mode);
}

WRAP(int, tl_sys_set_owner, int descriptor, uid_t user, gid_t group) {
    return fails() ? -EIO : __real_tl_sys_set_owner(descriptor, user, group);
}

WRAP(int, tl_sys_rename, const char *from, const char *to) {
    int result = change("rename", from, to);
    return result < 0 ? result : __real_tl_sys_rename(from, to);
}

WRAP(int, tl_sys_link, const char *from, const char *to) {
    if (seam.link)
        return -seam.link;
    int result = change("link", from, to);
    return result < 0 ? result : __real_tl_sys_link(from, to);
}

WRAP(int, tl_sys_unlink, const char *path) {
    int result = change("unlink", path, NULL);
    return result < 0 ? result : __real_tl_sys_unlink(path);
}

WRAP(ssize_t, tl_sys_read_link, const char *path, char *text, size_t capacity) {
    return fails() ? -EIO : __real_tl_sys_read_link(path, text, capacity);
}

WRAP(int, tl_sys_make_folder, const char *path, mode_t mode) {
    return fails() ? -ENOSPC : __real_tl_sys_make_folder(path, mode);
}

WRAP(int, tl_sys_remove_folder, const char *path) {
    visit(path, NULL);
    return fails() ? -EIO : __real_tl_sys_remove_folder(path);
}

WRAP(int, tl_sys_open_folder, const char *path, DIR **folder) {
    visit(path, NULL);
    return fails() ? -EMFILE : __real_tl_sys_open_folder(path, folder);
}

WRAP(int, tl_sys_read_folder, DIR *folder, struct dirent **entry) {
    return fails() ? -EIO : __real_tl_sys_read_folder(folder, entry);
}

WRAP(int, tl_sys_mmap, size_t size, int prot, int flags, int file, uint64_t at, uint8_t **address) {
    if (fails())
        return -ENOMEM;
    if (file >= 0 && seam.file_mapping)
        return -seam.file_mapping;
    int result = __real_tl_sys_mmap(size, prot, flags, file, at, address);
    seam.file_mappings += file >= 0 && prot != PROT_NONE;
    seam.mapped_bytes += result == 0 ? (long)size : 0;
    return result;
}

WRAP(void, tl_sys_munmap, void *address, size_t size) {
    seam.mapped_bytes -= (long)size;
    __real_tl_sys_munmap(address, size);
}

WRAP(int, tl_sys_madvise, void *address, size_t size, int advice) {
    if (seam.populate && (advice == MADV_POPULATE_READ || advice == MADV_POPULATE_WRITE))
        return -seam.populate;
    if (seam.before_populate && advice == MADV_POPULATE_WRITE)
        seam.before_populate();
    return fails() ? -ENOMEM : __real_tl_sys_madvise(address, size, advice);
}

WRAP(int, tl_sys_mincore, void *address, size_t size, unsigned char *pages) {
    return fails() ? -EAGAIN : __real_tl_sys_mincore(address, size, pages);
}

WRAP(int, tl_sys_start_thread, pthread_t *thread, void *(*run)(void *), void *argument) {
    if (seam.thread_start)
        return -seam.thread_start;
    seam.threads_started++;
    return fails() ? -EAGAIN : __real_tl_sys_start_thread(thread, run, argument);
}

WRAP(int, tl_sys_affinity, tl_cpu_set *cpus) {
    if (fails())
        return -EINVAL;
    *cpus = (tl_cpu_set){0};
    for (size_t i = 0; i < (size_t)seam.cpus; i++)
        CPU_SET_S(i, sizeof *cpus, cpus->parts);
    return seam.cpus ? seam.cpus : __real_tl_sys_affinity(cpus);
}

_Thread_local tl_cpu_set pretended_affinity;

WRAP(int, tl_sys_set_affinity, const tl_cpu_set *cpus) {
    pretended_affinity = *cpus;
    return seam.cpus ? 0 : __real_tl_sys_set_affinity(cpus);
}

WRAP(int, tl_sys_prefer_node, void *address, size_t size, unsigned node) {
    seam.preferred_nodes |= 1UL << node;
    return fails() ? -EPERM : __real_tl_sys_prefer_node(address, size, node);
}

WRAP(uint64_t, tl_sys_now, void) {
    return __real_tl_sys_now() + seam.time_slept;
}

WRAP(void, tl_sys_sleep, uint64_t nanoseconds) {
    if (seam.sleep_takes)
        seam.time_slept += seam.sleep_takes;
    else
        __real_tl_sys_sleep(nanoseconds);
}

/* These two are on every engine's path, so they reach io_uring's reads as well. */

WRAP(int, tl_read_remainder, tl_read *read, const struct iovec **vectors) {
    long number = ++seam.reads;
    if (seam.before_read)
        seam.before_read(number);
    if (seam.before_read_of)
        seam.before_read_of(read);
    int count = __real_tl_read_remainder(read, vectors);
    if (!seam.longest_read)
        return count;
    read->partial = **vectors;
    if (read->partial.iov_len > seam.longest_read)
        read->partial.iov_len = seam.longest_read;
    *vectors = &read->partial;
    return 1;
}

WRAP(bool, tl_read_advance, tl_read *read, ssize_t result) {
    static _Thread_local unsigned attempts;
    if (fails())
        result = -EIO;
    else if (seam.direct_read && is_direct(read->descriptor))
        result = -seam.direct_read;
    else if (seam.longest_read && attempts++ % 2 == 0)
        result = -EINTR;
    return __real_tl_read_advance(read, result);
}

#ifdef TL_HAVE_LIBURING

/* liburing maps rings with raw system calls, so ThreadSanitizer would take a new ring at an old
 * one's address for shared memory. This counter shows it the order. */
static atomic_long rings_closed;

WRAP(int, io_uring_queue_init, unsigned entries, struct io_uring *ring, unsigned flags) {
    if (seam.uring_setup)
        return -seam.uring_setup;
    int result = fails() ? -ENOMEM : __real_io_uring_queue_init(entries, ring, flags);
    (void)atomic_load(&rings_closed);
    seam.rings_opened++;
    return result;
}

WRAP(void, io_uring_queue_exit, struct io_uring *ring) {
    rings_closed++;
    __real_io_uring_queue_exit(ring);
}

WRAP(int, io_uring_submit, struct io_uring *ring) {
    if (seam.uring_enter)
        return -seam.uring_enter;
    return fails() ? -ENOMEM : __real_io_uring_submit(ring);
}

typedef struct io_uring ring;
typedef struct io_uring_cqe cqe;

WRAP(int, __io_uring_get_cqe, ring *ring, cqe **out, unsigned add, unsigned wait, sigset_t *mask) {
    return fails() ? -EBUSY : __real___io_uring_get_cqe(ring, out, add, wait, mask);
}

#endif
/* NOLINTEND(bugprone-reserved-identifier) */
