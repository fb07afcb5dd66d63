/* cuFile, the library of GPUDirect Storage. A test compiles this against the real cufile.h.
 *
 * Calls on GPU memory need that GPU's context to be current, and are ordered with no stream. */
#ifndef TL_DRIVER_CUFILE_H
#define TL_DRIVER_CUFILE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "driver/library.h"

typedef struct tl_cufile_result {
    unsigned code;
    unsigned cuda_result;
} tl_cufile_result;

typedef struct tl_cufile_description {
    unsigned type;
    union {
        int descriptor;
        void *pointer;
    } handle;
    const void *operations;
} tl_cufile_description;

typedef struct tl_cufile_properties {
    unsigned major_version; /* Of the nvidia-fs module; 0.0 without it. */
    unsigned minor_version;
    uint64_t others[31]; /* With room to spare, since the struct has grown before. */
} tl_cufile_properties;

enum {
    TL_CUFILEOP_BASE_ERR = 5000,
    TL_CU_FILE_HANDLE_TYPE_OPAQUE_FD = 1,
};

#define TL_CUFILE_FUNCTIONS(X)                                                                     \
    X(tl_cufile_result, open_driver, cuFileDriverOpen, void)                                       \
    X(tl_cufile_result, describe, cuFileDriverGetProperties, tl_cufile_properties *)               \
    X(tl_cufile_result, add_file, cuFileHandleRegister, void **, tl_cufile_description *)          \
    X(void, drop_file, cuFileHandleDeregister, void *)                                             \
    X(tl_cufile_result, add_buffer, cuFileBufRegister, const void *, size_t, int)                  \
    X(tl_cufile_result, drop_buffer, cuFileBufDeregister, const void *)                            \
    X(ssize_t, read_range, cuFileRead, void *, void *, size_t, off_t, off_t)                       \
    X(ssize_t, write_range, cuFileWrite, void *, const void *, size_t, off_t, off_t)

/* Says whether the library is there and safe to open, which takes it up to seconds. */
tl_status tl_cufile_check(tl_error *error);

/* The same for the engine, when it is asked for by name. The error blames `path`. A forked child
 * passes, and has its files refused. */
tl_status tl_cufile_require(const char *path, tl_error *error);

/* Opens the driver, once. It is never closed: that crashes while a process exits. */
tl_status tl_cufile_start(tl_error *error);

/* For a driver that has started. Without the module, it reads into host memory and copies. */
bool tl_cufile_has_module(void);

/* Starts the driver unless the file is sure to be refused. Returns NULL, or why it is refused, as
 * a static text. The descriptor stays open until the handle is dropped. */
const char *tl_cufile_add_file(int descriptor, void **handle);
void tl_cufile_drop_file(void *handle);

/* These take a driver that has started. Adding returns 0 or a code of cuFile's. */
int tl_cufile_add_buffer(const void *base, size_t size);
void tl_cufile_drop_buffer(const void *base);

/* `base` is that of a registered buffer, or any address. Returns the bytes moved, which may be
 * fewer; or minus an errno or a code of cuFile's. It is never EINTR: that is tried again, and is
 * EIO if it lasts. */
ssize_t tl_cufile_transfer(void *handle, bool writes, const void *base, size_t offset, size_t size,
                           uint64_t file_offset);

/* Resumes after short ones. Returns 0, an errno or a code of cuFile's. */
int tl_cufile_transfer_fully(void *handle, bool writes, const void *base, size_t offset,
                             size_t size, uint64_t file_offset);

/* Returns a static text if the code says that cuFile will not do it, and NULL for an errno that any
 * other way would meet too. */
const char *tl_cufile_refusal(int code);

#endif
