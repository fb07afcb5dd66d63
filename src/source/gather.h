/* Reading elements that lie in a source at any strides, to memory at any others. */
#ifndef TL_SOURCE_GATHER_H
#define TL_SOURCE_GATHER_H

#include "format/header.h"
#include "source/source.h"

typedef struct tl_gather_axis {
    uint64_t count;
    uint64_t from; /* The strides, in bytes. */
    uint64_t to;
} tl_gather_axis;

typedef struct tl_gather {
    const tl_source *source;
    tl_cancel_check cancel_check;
    tl_dtype dtype;
    unsigned encoding;
    size_t rank;
    tl_gather_axis axes[TL_MOST_TILE_RANK]; /* Outermost first. None has a count of 0. */
    unsigned char *staging;                 /* It starts as NULL, and the user frees it. */
} tl_gather;

/* A pair of FP4 values counts as one element here. */
static inline size_t tl_element_size(tl_dtype dtype) {
    return (tl_dtype_bits(dtype) + 7) / 8;
}

/* `offset` and `to` are those of the first element. It changes the axes. */
tl_status tl_gather_read(tl_gather *gather, uint64_t offset, unsigned char *to, tl_error *error);

#endif
