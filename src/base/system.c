#include "base/system.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef SYS_cachestat
#define SYS_cachestat 451 /* Linux 6.5; the same number on x86-64 and AArch64. */
#endif

static int outcome(int result) {
    return result < 0 ? -errno : result;
}

int tl_sys_open(const char *path, int flags) {
    return outcome((int)TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC | O_NOCTTY, 0666)));
}

void tl_sys_close(int descriptor) {
    close(descriptor);
}

int tl_sys_set_flags(int descriptor, int flags) {
    return outcome(fcntl(descriptor, F_SETFL, flags));
}

int tl_sys_stat(int folder, const char *path, int flags, struct statx *status) {
    unsigned wanted = STATX_BASIC_STATS | STATX_BTIME;
#ifdef STATX_DIOALIGN
    wanted |= STATX_DIOALIGN;
#endif
    return outcome((int)TEMP_FAILURE_RETRY(statx(folder, path, flags, wanted, status)));
}

int tl_sys_statfs(int descriptor, struct statfs *status) {
    return outcome((int)TEMP_FAILURE_RETRY(fstatfs(descriptor, status)));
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
    return outcome((int)TEMP_FAILURE_RETRY(madvise(address, size, advice)));
}

int tl_sys_mincore(void *address, size_t size, unsigned char *pages) {
    return outcome(mincore(address, size, pages));
}

size_t tl_sys_page_size(void) {
    return (size_t)getpagesize();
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

int tl_sys_affinity(void) {
    cpu_set_t sets[8]; /* 8192 CPUs, the most that Linux can be built for. */
    return sched_getaffinity(0, sizeof sets, sets) < 0 ? -errno : CPU_COUNT_S(sizeof sets, sets);
}

uint64_t tl_sys_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}
