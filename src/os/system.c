#include "os/system.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#ifndef SYS_cachestat
#define SYS_cachestat 451 /* Linux 6.5; the same number on x86-64 and AArch64. */
#endif

#define RETRYING(call)                                                                             \
    __extension__({                                                                                \
        int result = (call);                                                                       \
        for (int tries = 0; result < 0 && errno == EINTR && tries < TL_MOST_INTERRUPTIONS;         \
             tries++)                                                                              \
            result = (call);                                                                       \
        result;                                                                                    \
    })

static int outcome(int result) {
    return result < 0 ? -errno : result;
}

int tl_sys_open(const char *path, int flags) {
    return outcome(RETRYING(open(path, flags | O_CLOEXEC | O_NOCTTY, 0666)));
}

/* Linux closes the descriptor even when it is interrupted. */
int tl_sys_close(int descriptor) {
    return close(descriptor) < 0 && errno != EINTR ? -errno : 0;
}

int tl_sys_set_flags(int descriptor, int flags) {
    return outcome(fcntl(descriptor, F_SETFL, flags));
}

int tl_sys_stat(int folder, const char *path, int flags, struct statx *status) {
    unsigned wanted = STATX_BASIC_STATS | STATX_BTIME;
#ifdef STATX_DIOALIGN
    wanted |= STATX_DIOALIGN;
#endif
    return outcome(RETRYING(statx(folder, path, flags, wanted, status)));
}

int tl_sys_statfs(int descriptor, const char *path, struct statfs *status) {
    return outcome(RETRYING(path ? statfs(path, status) : fstatfs(descriptor, status)));
}

int tl_sys_access(const char *path, int mode) {
    return outcome(faccessat(AT_FDCWD, path, mode, AT_EACCESS));
}

int tl_sys_working_folder(char *path, size_t capacity) {
    return getcwd(path, capacity) ? 0 : -errno;
}

ssize_t tl_sys_read(int descriptor, const struct iovec *vectors, int count, uint64_t offset,
                    int flags) {
    ssize_t result = preadv2(descriptor, vectors, count, (off_t)offset, flags);
    return result < 0 ? -errno : result;
}

int tl_sys_fadvise(int descriptor, uint64_t offset, uint64_t size, int advice) {
    return -posix_fadvise(descriptor, (off_t)offset, (off_t)size, advice);
}

ssize_t tl_sys_cachestat(int descriptor, uint64_t offset, uint64_t size) {
    uint64_t range[2] = {offset, size};
    uint64_t pages[5] = {0}; /* Cached, dirty, under writeback, evicted, recently evicted. */
    return syscall(SYS_cachestat, descriptor, range, pages, 0) < 0 ? -errno : (ssize_t)pages[0];
}

long tl_sys_blocks_read(void) {
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) < 0 ? -errno : usage.ru_inblock;
}

ssize_t tl_sys_write(int descriptor, const void *bytes, size_t size, uint64_t offset) {
    ssize_t result = pwrite(descriptor, bytes, size, (off_t)offset);
    return result < 0 ? -errno : result;
}

int tl_sys_fallocate(int descriptor, int mode, uint64_t offset, uint64_t size) {
    return outcome(fallocate(descriptor, mode, (off_t)offset, (off_t)size));
}

int tl_sys_truncate(int descriptor, uint64_t size) {
    return outcome(RETRYING(ftruncate(descriptor, (off_t)size)));
}

int tl_sys_sync(int descriptor) {
    return outcome(RETRYING(fsync(descriptor)));
}

int tl_sys_flock(int descriptor, int operation) {
    return outcome(RETRYING(flock(descriptor, operation)));
}

int tl_sys_touch(int descriptor) {
    return outcome(futimens(descriptor, NULL));
}

int tl_sys_set_mode(int descriptor, mode_t mode) {
    return outcome(fchmod(descriptor, mode));
}

int tl_sys_set_owner(int descriptor, uid_t user, gid_t group) {
    return outcome(fchown(descriptor, user, group));
}

int tl_sys_rename(const char *from, const char *to) {
    return outcome(rename(from, to));
}

int tl_sys_link(const char *from, const char *to) {
    return outcome(link(from, to));
}

int tl_sys_make_link(const char *target, const char *path) {
    return outcome(symlink(target, path));
}

ssize_t tl_sys_get_attribute(const char *path, const char *name, char *value, size_t capacity) {
    ssize_t result = lgetxattr(path, name, value, capacity);
    return result < 0 ? -errno : result;
}

int tl_sys_set_attribute(const char *path, const char *name, const char *value, size_t size) {
    return outcome(lsetxattr(path, name, value, size, 0));
}

/* A process that opens the file meanwhile has us sent a signal. SIGIO would kill, and SIGURG is
 * ignored. */
int tl_sys_probe_lease(int descriptor) {
    if (fcntl(descriptor, F_SETSIG, SIGURG) < 0 || fcntl(descriptor, F_SETLEASE, F_WRLCK) < 0)
        return -errno;
    return outcome(fcntl(descriptor, F_SETLEASE, F_UNLCK));
}

int tl_sys_unlink(const char *path) {
    return outcome(unlink(path));
}

ssize_t tl_sys_read_link(const char *path, char *text, size_t capacity) {
    ssize_t result = readlink(path, text, capacity);
    return result < 0 ? -errno : result;
}

int tl_sys_make_folder(const char *path, mode_t mode) {
    return outcome(mkdir(path, mode));
}

int tl_sys_remove_folder(const char *path) {
    return outcome(rmdir(path));
}

int tl_sys_open_folder(const char *path, DIR **folder) {
    *folder = opendir(path);
    return *folder ? 0 : -errno;
}

int tl_sys_read_folder(DIR *folder, struct dirent **entry) {
    errno = 0;
    *entry = readdir(folder);
    return *entry ? 0 : -errno;
}

int tl_sys_mmap(size_t size, int protection, int flags, int descriptor, uint64_t offset,
                unsigned char **address) {
    void *mapping = mmap(NULL, size, protection, flags, descriptor, (off_t)offset);
    if (mapping == MAP_FAILED)
        return -errno;
    *address = mapping;
    return 0;
}

void tl_sys_munmap(void *address, size_t size) {
    munmap(address, size);
}

int tl_sys_madvise(void *address, size_t size, int advice) {
    return outcome(RETRYING(madvise(address, size, advice)));
}

int tl_sys_make_writable(void *address, size_t size) {
    return outcome(mprotect(address, size, PROT_READ | PROT_WRITE));
}

int tl_sys_mincore(void *address, size_t size, unsigned char *pages) {
    return outcome(mincore(address, size, pages));
}

size_t tl_sys_page_size(void) {
    return (size_t)getpagesize();
}

static _Atomic pid_t process;

static void learn_process(void) {
    process = getpid();
}

static void watch_forks(void) {
    if (pthread_atfork(NULL, NULL, learn_process) == 0)
        learn_process();
}

pid_t tl_sys_process(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return process ? process : getpid();
}

int tl_sys_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -code;
}

int tl_sys_affinity(tl_cpu_set *cpus) {
    return sched_getaffinity(0, sizeof *cpus, cpus->parts) < 0
               ? -errno
               : CPU_COUNT_S(sizeof *cpus, cpus->parts);
}

int tl_sys_set_affinity(const tl_cpu_set *cpus) {
    return outcome(sched_setaffinity(0, sizeof *cpus, cpus->parts));
}

/* The kernel reads one bit fewer than it is told. */
int tl_sys_prefer_node(void *address, size_t size, unsigned node) {
    uint64_t nodes[16] = {0};
    if (node >= 8 * sizeof nodes)
        return -EINVAL;
    nodes[node / 64] = (uint64_t)1 << node % 64;
    return outcome(
        (int)syscall(SYS_mbind, address, size, MPOL_PREFERRED, nodes, 8 * sizeof nodes + 1, 0));
}

uint64_t tl_sys_most_files(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) < 0 ? 0 : limit.rlim_cur;
}

static uint64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * TL_SECOND + (uint64_t)now.tv_nsec;
}

static struct timespec as_timespec(uint64_t nanoseconds) {
    return (struct timespec){(time_t)(nanoseconds / TL_SECOND), (long)(nanoseconds % TL_SECOND)};
}

uint64_t tl_sys_now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t tl_sys_date(void) {
    return read_clock(CLOCK_REALTIME);
}

struct timespec tl_sys_deadline(uint64_t nanoseconds) {
    return as_timespec(tl_sys_date() + nanoseconds);
}

void tl_sys_sleep(uint64_t nanoseconds) {
    struct timespec span = as_timespec(nanoseconds);
    nanosleep(&span, NULL);
}

uint64_t tl_sys_random(void) {
    uint64_t number = 0;
    return getentropy(&number, sizeof number) == 0 ? number
                                                   : tl_sys_date() ^ (uint64_t)getpid() << 40;
}
