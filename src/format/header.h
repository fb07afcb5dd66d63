/* The tensors and the metadata that one file holds. */
#ifndef TL_FORMAT_HEADER_H
#define TL_FORMAT_HEADER_H

#include <tensorlift/header.h>

#include "base/names.h"
#include "format/encoding.h"

#define TL_BARE_TENSOR_NAME "tensor" /* For one that no path leads to. */

enum {
    TL_MOST_TILE_RANK = 64
};

typedef enum tl_crc_verdict {
    TL_CRC_UNCHECKED,
    TL_CRC_MATCHES,
    TL_CRC_DIFFERS,
} tl_crc_verdict;

/* A range of the file with its CRC-32, or with 0 if it has none. */
typedef struct tl_crc_range {
    uint64_t offset;
    uint64_t size;
    uint32_t crc;
    _Atomic(tl_crc_verdict) verdict;
} tl_crc_range;

typedef struct tl_tensor_detail {
    unsigned encoding;
    tl_crc_range *crc;
} tl_tensor_detail;

/* A tensor that the file has, and that cannot be read. */
typedef struct tl_refusal {
    tl_text name;
    const char *reason; /* It is static. */
} tl_refusal;

struct tl_header {
    char *text; /* What names and metadata point into. */
    size_t text_size;
    uint64_t data_offset;
    tl_tensor_info *tensors;
    size_t tensor_count;
    uint64_t *dimensions; /* All the shapes, end to end. */
    bool has_strides;     /* Each shape is followed by its strides. Otherwise all is row-major. */
    tl_names names;
    tl_metadata *metadata;
    size_t metadata_count;

    /* Only PyTorch's files have the rest. */
    bool is_pytorch;
    bool omits_metadata;
    tl_tensor_detail *details; /* For each tensor. */
    tl_crc_range *crcs;        /* The first is that of the pickle. */
    tl_refusal *refusals;
    size_t refusal_count;
    tl_global *globals; /* They may repeat. */
    size_t global_count;
};

/* Drops repeated names, sorts the tensors and indexes them. False means out of memory. */
bool tl_header_arrange(tl_header *header);

/* Returns one stride for each dimension, in elements; or NULL for a row-major tensor. */
static inline const uint64_t *tl_header_strides(const tl_header *header,
                                                const tl_tensor_info *tensor) {
    if (!header->has_strides || tensor->size == 0)
        return NULL;
    const uint64_t *strides = tensor->shape + tensor->rank;
    for (uint64_t i = tensor->rank, row_major = 1; i-- > 0; row_major *= tensor->shape[i]) {
        if (tensor->shape[i] > 1 && strides[i] != row_major)
            return strides;
    }
    return NULL;
}

static inline unsigned tl_header_encoding(const tl_header *header, const tl_tensor_info *tensor) {
    return header->details ? header->details[tensor - header->tensors].encoding : 0;
}

/* Gives the ranges of its elements and of its description, or NULL for one that has no CRC. */
void tl_header_crcs(const tl_header *header, const tl_tensor_info *tensor, tl_crc_range *crcs[2]);

/* Whether it is encoded, or its strides make its rows overlap or interleave. */
bool tl_header_needs_assembly(const tl_header *header, const tl_tensor_info *tensor);

/* If the name is the key or a path below it, drops the key from it and returns true. Every name is
 * below an empty key. */
bool tl_take_key(tl_text *name, tl_text key);

/* Whether the path is below the key, or leads to it. */
static inline bool tl_meets_key(tl_text path, tl_text key) {
    return tl_take_key(&(tl_text){path.data, path.size}, key) || tl_take_key(&key, path);
}

/* Counts the bits of a dtype and a shape. Returns false on overflow. */
bool tl_count_bits(const tl_tensor_info *tensor, uint64_t *bits);

/* For a tensor whose size was checked against its shape. */
static inline uint64_t tl_count_elements(const tl_tensor_info *tensor) {
    return tensor->size * 8 / tl_dtype_bits(tensor->dtype);
}

/* A tl_name_at for an array of tl_metadata. */
tl_text tl_metadata_key_at(const void *metadata, size_t position);

#endif
