#include "driver/cufile.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/text.h"
#include "driver/cufile_checks.h"
#include "os/path.h"
#include "os/system.h"

enum {
    MOST_INTERRUPTIONS = 100
};

static struct { TL_CUFILE_FUNCTIONS(TL_DECLARE_FUNCTION) } cufile;

static struct {
    tl_error unbound;
    tl_error unopened;
    _Atomic pid_t process; /* That opened it. */
    bool has_module;
} driver;

const char *tl_cufile_refusal(int code) {
    static const char *const texts[] = {
        [1] = "nvidia-fs is not loaded, and cufile.json forbids compat mode",
        [4] = "libcufile and nvidia-fs are of versions that do not match",
        [7] = "cuFile does not support this platform",
        [8] = "cuFile does not support this file's storage",
        [9] = "cuFile does not support this GPU",
        [10] = "the nvidia-fs module failed a request",
        [11] = "the CUDA driver failed a request of cuFile's",
        [12] = "cuFile does not know the memory's address",
        [13] = "cuFile does not take this kind of memory",
        [14] = "cuFile takes no range that crosses allocations",
        [16] = "cuFile has reached its limit on pinned memory",
        [18] = "cuFile does not take this kind of file",
        [19] = "cuFile does not take the file's open flags",
        [20] = "this cuFile needs O_DIRECT, which the mount refuses",
        [27] = "cuFile cannot register the file",
    };
    if (code == EINVAL || code == EOPNOTSUPP || code == EFAULT)
        return "the mount does not take cuFile's requests";
    if (code <= TL_CUFILEOP_BASE_ERR)
        return NULL;
    size_t index = (size_t)code - TL_CUFILEOP_BASE_ERR;
    return index < TL_COUNT_OF(texts) && texts[index]
               ? texts[index]
               : "cuFile failed; set CUFILE_LOGFILE_PATH to get its log";
}

static void bind(void) {
    static const char *const files[] = {"libcufile.so.0", "/usr/local/cuda/lib64/libcufile.so.0",
                                        NULL};
    static const char *const symbols[] = {TL_CUFILE_FUNCTIONS(TL_NAME_SYMBOL) NULL};
    tl_library_bind(files, symbols, &cufile,
                    "install NVIDIA's libcufile package, or nvidia-cufile from PyPI",
                    &driver.unbound);
}

static const char *check_fork(void) {
    bool has_forked = driver.process != 0 && driver.process != tl_sys_process();
    return has_forked ? "cuFile does not work after a fork" : NULL;
}

tl_status tl_cufile_check(tl_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *refusal = driver.process == 0 ? tl_cufile_check_driver() : check_fork();
    if (refusal)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "%s", refusal);
    pthread_once(&once, bind);
    return driver.unbound.status == TL_OK ? TL_OK : tl_fail_as(error, &driver.unbound);
}

tl_status tl_cufile_require(const char *path, tl_error *error) {
    tl_error cause;
    if (check_fork() || tl_cufile_check(&cause) == TL_OK)
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "%s: cannot use cuFile: %s",
                   tl_show_string(path).text, cause.message);
}

/* Unless the environment names a log, cuFile opens cufile.log in the working folder, once, as its
 * driver opens. Its own setting for that only calls setenv, and too late. So a link to /dev/null
 * has the name for that moment, unless something else has it. */
static int open_without_log(void) {
    tl_path log;
    bool is_linked = !getenv("CUFILE_LOGFILE_PATH") &&
                     tl_path_absolute("cufile.log", &log, NULL) == TL_OK &&
                     symlink("/dev/null", log.text) == 0;
    int code = (int)cufile.open_driver().code;
    if (is_linked)
        unlink(log.text);
    return code;
}

static void open_driver(void) {
    int code = open_without_log();
    tl_cufile_properties properties = {0};
    if (code != 0)
        tl_error_set(&driver.unopened, TL_ERROR_UNSUPPORTED, "%s (error %d)",
                     tl_cufile_refusal((int)tl_max((uint64_t)code, TL_CUFILEOP_BASE_ERR + 2)),
                     code);
    else if (cufile.describe(&properties).code == 0)
        driver.has_module = properties.major_version > 0 || properties.minor_version > 0;
    driver.process = tl_sys_process();
}

tl_status tl_cufile_start(tl_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    tl_status status = tl_cufile_check(error);
    if (status != TL_OK)
        return status;
    pthread_once(&once, open_driver);
    return driver.unopened.status == TL_OK ? TL_OK : tl_fail_as(error, &driver.unopened);
}

bool tl_cufile_has_module(void) {
    return driver.has_module;
}

const char *tl_cufile_add_file(int descriptor, void **handle) {
    *handle = NULL;
    const char *refusal = check_fork() ? check_fork() : tl_cufile_check_file(descriptor);
    if (refusal)
        return refusal;
    if (tl_cufile_start(NULL) != TL_OK)
        return "cuFile does not start; `tensorlift doctor` says why";
    tl_cufile_description description = {.type = TL_CU_FILE_HANDLE_TYPE_OPAQUE_FD};
    description.handle.descriptor = descriptor;
    int code = (int)cufile.add_file(handle, &description).code;
    if (code == 0)
        return NULL;
    *handle = NULL;
    return tl_cufile_refusal(code > TL_CUFILEOP_BASE_ERR ? code : EINVAL);
}

void tl_cufile_drop_file(void *handle) {
    if (handle && driver.process == tl_sys_process())
        cufile.drop_file(handle);
}

int tl_cufile_add_buffer(const void *base, size_t size) {
    return (int)cufile.add_buffer(base, size, 0).code;
}

void tl_cufile_drop_buffer(const void *base) {
    if (driver.process == tl_sys_process())
        cufile.drop_buffer(base);
}

/* It fails with minus a code, or with -1 and either an errno or a code in errno. */
static ssize_t transfer_once(void *handle, bool writes, const void *base, size_t offset,
                             size_t size, uint64_t file_offset) {
    errno = 0;
    ssize_t result =
        writes ? cufile.write_range(handle, base, size, (off_t)file_offset, (off_t)offset)
               : cufile.read_range(handle, (void *)base, size, (off_t)file_offset, (off_t)offset);
    return result != -1 ? result : errno ? -abs(errno) : -EIO;
}

ssize_t tl_cufile_transfer(void *handle, bool writes, const void *base, size_t offset, size_t size,
                           uint64_t file_offset) {
    for (int i = 0; i < MOST_INTERRUPTIONS; i++) {
        ssize_t result = transfer_once(handle, writes, base, offset, size, file_offset);
        if (result != -EINTR)
            return result;
    }
    return -EIO;
}

int tl_cufile_transfer_fully(void *handle, bool writes, const void *base, size_t offset,
                             size_t size, uint64_t file_offset) {
    for (size_t done = 0; done < size;) {
        ssize_t result = tl_cufile_transfer(handle, writes, base, offset + done, size - done,
                                            file_offset + done);
        if (result <= 0)
            return result == 0 ? ENODATA : (int)-result;
        done += (size_t)result;
    }
    return 0;
}
