/* A container is a file format that holds tensors. It tells which tensors a file has, where they
 * are and with which strides. The table of containers is in model/shard.c. */
#ifndef TL_FORMAT_CONTAINER_H
#define TL_FORMAT_CONTAINER_H

#include "base/arithmetic.h"
#include "format/header.h"

typedef tl_status (*tl_container_task)(void *argument, size_t number, tl_error *error);

/* A file as a container sees it, whether it is on a disk, behind a URL or in memory. */
typedef struct tl_container_file {
    tl_text head; /* Its first bytes. */
    uint64_t size;
    /* Reads exactly `size` bytes, which lie within the file. */
    tl_status (*read)(void *context, void *bytes, size_t size, uint64_t offset, tl_error *error);
    void *context;
    bool lenient;
    bool metadata_only; /* The header needs no tensors, and is not held against the file. */
    /* It may be NULL. Runs tasks that each make a small read, many at once. */
    tl_status (*run)(void *context, tl_container_task task, void *argument, size_t count,
                     tl_error *error);
    tl_text key;    /* Only the names below it will be used. */
    tl_text prefix; /* Unless it is NULL: the path at which the file's contents belong. */
} tl_container_file;

static inline tl_status tl_container_run(const tl_container_file *file, tl_container_task task,
                                         void *argument, size_t count, tl_error *error) {
    if (file->run)
        return file->run(file->context, task, argument, count, error);
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status = task(argument, i, error);
    return status;
}

/* Tensors can be larger than their file, through shared storages and strides of 0. */
#define TL_EXPANDS_TOO_FAR                                                                         \
    "with it, the tensors are over the limit of 1 GiB and 64 times their files' size"
static inline bool tl_may_expand_to(uint64_t stored_bytes, uint64_t bytes) {
    return bytes <= TL_GIB || (bytes - TL_GIB) / 64 <= stored_bytes;
}

typedef struct tl_container {
    /* NULL for the last in the table, which gets every file that no other recognises. */
    bool (*recognises)(tl_text head);
    /* Checks that every tensor lies within the file. Its errors leave the path to the caller. */
    tl_status (*read_header)(const tl_container_file *file, tl_header **header, tl_error *error);
} tl_container;

#endif
