/* A container is a file format that holds tensors. It tells which tensors a file has, where they
 * are and with which strides. The table of containers is in model/shard.c. */
#ifndef TL_FORMAT_CONTAINER_H
#define TL_FORMAT_CONTAINER_H

#include "format/header.h"

/* A file as a container sees it, whether it is on a disk, behind a URL or in memory. */
typedef struct tl_container_file {
    tl_text head; /* Its first bytes. */
    uint64_t size;
    /* Reads exactly `size` bytes, which lie within the file. */
    tl_status (*read)(void *context, void *bytes, size_t size, uint64_t offset, tl_error *error);
    void *context;
    bool lenient;
    bool metadata_only; /* The header needs no tensors, and is not held against the file. */
} tl_container_file;

typedef struct tl_container {
    /* NULL for the last in the table, which gets every file that no other recognises. */
    bool (*recognises)(tl_text head);
    /* Checks that every tensor lies within the file. Its errors leave the path to the caller. */
    tl_status (*read_header)(const tl_container_file *file, tl_header **header, tl_error *error);
} tl_container;

#endif
