/* The header of one file. A header never changes, so threads may share it. */
#ifndef TENSORLIFT_HEADER_H
#define TENSORLIFT_HEADER_H

#include <stdbool.h>
#include <stdint.h>

#include <tensorlift/dtype.h>
#include <tensorlift/error.h>
#include <tensorlift/text.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tl_header tl_header;

typedef struct tl_tensor_info {
    tl_text name;
    tl_dtype dtype;
    uint32_t shard; /* The model's file that holds it; 0 in a header parsed from memory. */
    size_t rank;
    const uint64_t *shape;
    uint64_t offset; /* Of its first byte, counted from tl_header_data_offset(). */
    uint64_t size;   /* In bytes. */
} tl_tensor_info;

typedef struct tl_metadata {
    tl_text key;
    tl_text value;
} tl_metadata;

/* A class or a function that the pickle in one of PyTorch's files names. */
typedef struct tl_global {
    tl_text name;   /* Such as "collections.OrderedDict". */
    bool runs_code; /* torch.load would import it, and it is not one of those that only build data.
                     */
} tl_global;

typedef struct tl_header_options {
    size_t struct_size;
    uint64_t file_size; /* When `bytes` is only the start of the file: the size of all of it. */
    bool lenient;       /* Accept NUL padding after the JSON, and bytes after the last tensor. */
} tl_header_options;

/* Parses and checks the header of the file that starts at `bytes`, length prefix included. The
 * result keeps no pointer into `bytes`; the caller frees it. */
tl_status tl_header_parse(const void *bytes, size_t size, const tl_header_options *options,
                          tl_header **header, tl_error *error);
void tl_header_free(tl_header *header);

/* Where in the file the tensors' bytes begin. */
uint64_t tl_header_data_offset(const tl_header *header);

/* Tensors are numbered in the order of their bytes. The pointers live as long as the header, and
 * are NULL when there is no such tensor. Finding a name takes constant time. */
size_t tl_header_tensor_count(const tl_header *header);
const tl_tensor_info *tl_header_tensor(const tl_header *header, size_t index);
const tl_tensor_info *tl_header_find(const tl_header *header, tl_text name);

/* Returns the `count` members of "__metadata__" in the file's order. The array lives as long as
 * the header. It is NULL when the file has no metadata, and not when it has an empty object. */
const tl_metadata *tl_header_metadata(const tl_header *header, size_t *count);

#ifdef __cplusplus
}
#endif

#endif
