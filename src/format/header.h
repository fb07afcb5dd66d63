/* The tensors and the metadata that one file holds. */
#ifndef TL_FORMAT_HEADER_H
#define TL_FORMAT_HEADER_H

#include <tensorlift/header.h>

#include "base/names.h"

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

/* Counts the bits of a dtype and a shape. Returns false on overflow. */
bool tl_count_bits(const tl_tensor_info *tensor, uint64_t *bits);

/* For a tensor whose size was checked against its shape. */
static inline uint64_t tl_count_elements(const tl_tensor_info *tensor) {
    return tensor->size * 8 / tl_dtype_bits(tensor->dtype);
}

/* A tl_name_at for an array of tl_metadata. */
tl_text tl_metadata_key_at(const void *metadata, size_t position);

#endif
