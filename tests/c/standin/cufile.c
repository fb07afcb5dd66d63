/* cuFile over the stand-in's GPUs. As the real one, it ignores what is queued on any stream. */
#include "standin.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver/cufile.h"

#define DECLARE(result, name, symbol, ...) result symbol(__VA_ARGS__);
TL_CUFILE_FUNCTIONS(DECLARE)

enum {
    INTERNAL_ERROR = 5030,
    MOST_BUFFERS = 256,
};

typedef struct file {
    int descriptor;
    ino_t inode;
} file;

static atomic_int opened;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer {
    const char *base;
    size_t size;
} buffers[MOST_BUFFERS];

static tl_cufile_result answer(int refusal) {
    if (!opened)
        standin_violate("cuFile's driver is not open");
    int code = refusal ? refusal : standin_fails() ? INTERNAL_ERROR : 0;
    standin.held += code == 0;
    return (tl_cufile_result){(unsigned)code, 0};
}

static ino_t inode_of(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

/* Swaps the entry that has this base for another, unless that is NULL. Returns the one it found. */
static struct buffer look_up(const void *base, const struct buffer *replacement) {
    struct buffer found = {0};
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < MOST_BUFFERS; i++) {
        if (buffers[i].base == base) {
            found = buffers[i];
            buffers[i] = replacement ? *replacement : found;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

tl_cufile_result cuFileDriverOpen(void) {
    struct stat log;
    bool is_log_elsewhere = getenv("CUFILE_LOGFILE_PATH") || access(".", W_OK) != 0 ||
                            (stat("cufile.log", &log) == 0 && S_ISCHR(log.st_mode));
    if (opened++ > 0 || !is_log_elsewhere)
        standin_violate("cuFile is opened twice, or would log to the working folder");
    return (tl_cufile_result){0, 0};
}

tl_cufile_result cuFileDriverGetProperties(tl_cufile_properties *properties) {
    properties->major_version = 2;
    return (tl_cufile_result){0, 0};
}

tl_cufile_result cuFileHandleRegister(void **handle, tl_cufile_description *description) {
    int descriptor = description->handle.descriptor;
    if (fcntl(descriptor, F_GETFL) & (O_NONBLOCK | O_APPEND | O_NOFOLLOW))
        standin_violate("cuFile takes no file with those flags");
    tl_cufile_result result = answer(standin.file_refusal);
    if (result.code == 0)
        *handle =
            memcpy(malloc(sizeof(file)), &(file){descriptor, inode_of(descriptor)}, sizeof(file));
    return result;
}

void cuFileHandleDeregister(void *handle) {
    const file *registered = handle;
    if (inode_of(registered->descriptor) != registered->inode)
        standin_violate("a file was closed while it was registered");
    standin.held--;
    free(handle);
}

tl_cufile_result cuFileBufRegister(const void *base, size_t size, int flags) {
    standin_reach(base, size, &(bool){false});
    if (flags != 0 || look_up(base, NULL).base)
        standin_violate("a buffer is registered twice");
    tl_cufile_result result = answer(standin.buffer_refusal);
    if (result.code == 0)
        look_up(NULL, &(struct buffer){base, size});
    return result;
}

tl_cufile_result cuFileBufDeregister(const void *base) {
    if (!look_up(base, &(struct buffer){0}).base)
        standin_violate("the buffer was not registered");
    standin.held--;
    return (tl_cufile_result){0, 0};
}

/* It goes through a descriptor without O_DIRECT, since cuFile takes any alignment. */
static ssize_t transfer(const file *file, bool writes, const char *base, size_t size, off_t at,
                        off_t offset) {
    if (++standin.transfers >= standin.failing_transfer && standin.failing_transfer) {
        errno = standin.transfer_errno;
        return standin.transfer_result;
    }
    struct buffer registered = look_up(base, NULL);
    if (registered.base && (size_t)offset + size > registered.size)
        standin_violate("the range runs past the registered buffer");
    standin.registered_transfers += registered.base != NULL;
    bool is_on_gpu = false;
    unsigned char *bytes = standin_reach(base + offset, size, &is_on_gpu);
    if ((is_on_gpu && !bytes) || standin_fails())
        return -INTERNAL_ERROR;
    bytes = is_on_gpu ? bytes : (unsigned char *)base + offset;
    size = standin.longest_transfer && size > standin.longest_transfer ? standin.longest_transfer
                                                                       : size;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->descriptor);
    int plain = open(path, fcntl(file->descriptor, F_GETFL) & O_ACCMODE);
    posix_fadvise(plain, 0, 0, POSIX_FADV_RANDOM);
    ssize_t result = writes ? pwrite(plain, bytes, size, at) : pread(plain, bytes, size, at);
    close(plain);
    standin.gpu_transfer_bytes += is_on_gpu && result > 0 ? result : 0;
    return result;
}

ssize_t cuFileRead(void *handle, void *base, size_t size, off_t at, off_t offset) {
    return transfer(handle, false, base, size, at, offset);
}

ssize_t cuFileWrite(void *handle, const void *base, size_t size, off_t at, off_t offset) {
    return transfer(handle, true, base, size, at, offset);
}
