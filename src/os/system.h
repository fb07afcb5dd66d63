/* The seam between the library and the kernel, where tests inject faults at link time.
 * A failure comes back as a negative errno. */
#ifndef TL_OS_SYSTEM_H
#define TL_OS_SYSTEM_H

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/uio.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* A call that is interrupted this often in a row fails, since a mount may never answer otherwise.
 */
#define TL_MOST_INTERRUPTIONS 1000

/* Returns a close-on-exec descriptor. */
int tl_sys_open(const char *path, int flags);
int tl_sys_close(int descriptor);
int tl_sys_set_flags(int descriptor, int flags);
int tl_sys_stat(int folder, const char *path, int flags, struct statx *status);
/* For the path, or for the descriptor if that is NULL. */
int tl_sys_statfs(int descriptor, const char *path, struct statfs *status);
int tl_sys_access(const char *path, int mode);
int tl_sys_working_folder(char *path, size_t capacity);

/* One preadv2: it may be short, or fail with EINTR. */
ssize_t tl_sys_read(int descriptor, const struct iovec *vectors, int count, uint64_t offset,
                    int flags);
int tl_sys_fadvise(int descriptor, uint64_t offset, uint64_t size, int advice);

/* Returns how many pages of the range are in the page cache. */
ssize_t tl_sys_cachestat(int descriptor, uint64_t offset, uint64_t size);

/* Counts the blocks that the calling thread has made any device read. */
long tl_sys_blocks_read(void);

/* One pwrite: it may be short, or fail with EINTR. */
ssize_t tl_sys_write(int descriptor, const void *bytes, size_t size, uint64_t offset);
int tl_sys_fallocate(int descriptor, int mode, uint64_t offset, uint64_t size);
int tl_sys_truncate(int descriptor, uint64_t size);
int tl_sys_sync(int descriptor);
int tl_sys_flock(int descriptor, int operation);
/* Sets the modification time to now. */
int tl_sys_touch(int descriptor);
int tl_sys_set_mode(int descriptor, mode_t mode);
int tl_sys_set_owner(int descriptor, uid_t user, gid_t group);

int tl_sys_rename(const char *from, const char *to);
int tl_sys_link(const char *from, const char *to);
int tl_sys_make_link(const char *target, const char *path); /* A symbolic one. */
int tl_sys_unlink(const char *path);
/* Returns the length of the link's text, which gets no NUL. */
ssize_t tl_sys_read_link(const char *path, char *text, size_t capacity);

/* An extended attribute, of a path whose last link is not followed. Getting returns its size. */
ssize_t tl_sys_get_attribute(const char *path, const char *name, char *value, size_t capacity);
int tl_sys_set_attribute(const char *path, const char *name, const char *value, size_t size);

/* Takes a write lease on a file of ours and gives it back. That is -EAGAIN if any process has the
 * file open or mapped through another descriptor. */
int tl_sys_probe_lease(int descriptor);

int tl_sys_make_folder(const char *path, mode_t mode);
int tl_sys_remove_folder(const char *path);
int tl_sys_open_folder(const char *path, DIR **folder);
/* `*entry` is NULL after the last one. */
int tl_sys_read_folder(DIR *folder, struct dirent **entry);

int tl_sys_mmap(size_t size, int protection, int flags, int descriptor, uint64_t offset,
                unsigned char **address);
void tl_sys_munmap(void *address, size_t size);
int tl_sys_madvise(void *address, size_t size, int advice);
int tl_sys_make_writable(void *address, size_t size);
int tl_sys_mincore(void *address, size_t size, unsigned char *pages);
size_t tl_sys_page_size(void);

/* As getpid(), which is a system call each time. */
pid_t tl_sys_process(void);

/* The new thread blocks all signals, so that they reach the program's own threads. */
int tl_sys_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

typedef struct tl_cpu_set {
    cpu_set_t parts[8]; /* 8192 CPUs, the most that Linux can be built for. */
} tl_cpu_set;

/* These are for the calling thread. The first returns how many CPUs it may run on. */
int tl_sys_affinity(tl_cpu_set *cpus);
int tl_sys_set_affinity(const tl_cpu_set *cpus);

/* Has the pages of a range come from this NUMA node when they are faulted in, if it has any. */
int tl_sys_prefer_node(void *address, size_t size, unsigned node);

/* The limit on the numbers of descriptors. */
uint64_t tl_sys_most_files(void);

#define TL_SECOND ((uint64_t)1000000000)

/* Nanoseconds on the monotonic clock. */
uint64_t tl_sys_now(void);

/* Nanoseconds on the clock that dates files. */
uint64_t tl_sys_date(void);

/* That clock's time in so many nanoseconds, for a timed wait. */
struct timespec tl_sys_deadline(uint64_t nanoseconds);

/* A signal may cut it short. */
void tl_sys_sleep(uint64_t nanoseconds);

uint64_t tl_sys_random(void);

#endif
