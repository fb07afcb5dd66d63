/* slow_mount FOLDER MOUNTPOINT
 *
 * Shows a folder read-only through FUSE, and takes 2 ms longer over each request, as a server on
 * the network would. Requests overlap. It stays in the foreground, and unmounts when it is ended.
 */
#define FUSE_USE_VERSION 312
#include <errno.h>
#include <fuse3/fuse.h>
#include <unistd.h>

#include "bench.h"

static const char *arrive(const char *path) {
    nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    return path[1] ? path + 1 : ".";
}

static int examine(const char *path, struct stat *status, struct fuse_file_info *file) {
    (void)file;
    return stat(arrive(path), status) == 0 ? 0 : -errno;
}

static int open_file(const char *path, struct fuse_file_info *file) {
    int descriptor = open(arrive(path), O_RDONLY);
    file->fh = (uint64_t)descriptor;
    file->keep_cache = 1;
    return descriptor >= 0 ? 0 : -errno;
}

static int read_file(const char *path, char *bytes, size_t size, off_t offset,
                     struct fuse_file_info *file) {
    arrive(path);
    ssize_t result = pread((int)file->fh, bytes, size, offset);
    return result >= 0 ? (int)result : -errno;
}

static int close_file(const char *path, struct fuse_file_info *file) {
    (void)path;
    return close((int)file->fh);
}

int main(int argc, char **argv) {
    require(argc == 3 && argv[2][0] == '/', "usage: slow_mount FOLDER /MOUNTPOINT");
    require(chdir(argv[1]) == 0, argv[1]);
    static const struct fuse_operations operations = {
        .getattr = examine, .open = open_file, .read = read_file, .release = close_file};
    struct fuse_args words = FUSE_ARGS_INIT(2, ((char *[]){argv[0], "-oro", NULL}));
    struct fuse *fuse = fuse_new(&words, &operations, sizeof operations, NULL);
    require(fuse && fuse_mount(fuse, argv[2]) == 0, "mount");
    fuse_set_signal_handlers(fuse_get_session(fuse));
    struct fuse_loop_config *threads = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(threads, 256);
    fuse_loop_mt(fuse, threads);
    fuse_unmount(fuse);
    return 0;
}
