/* A tile is a box of a tensor's elements that one file holds, at any strides and in any encoding.
 */
#ifndef TL_MODEL_TILE_H
#define TL_MODEL_TILE_H

#include "model/shard.h"

typedef struct tl_tile_bytes {
    uint64_t offset; /* Of its first element, in the shard. */
    unsigned encoding;
    tl_crc_range *crcs[2]; /* Of its elements, and of the pickle that describes them; or NULL. */
    tl_crc_range own_crcs[2];
    uint64_t strides[]; /* In bytes. */
} tl_tile_bytes;

typedef struct tl_tile {
    tl_text name;
    tl_dtype dtype;
    uint32_t shard;
    size_t rank;
    const uint64_t *shape;
    const uint64_t *start; /* NULL if the tile is all of its tensor. */
    const uint64_t *whole; /* The tensor's shape. NULL if only its tiles together tell that. */
    /* It is the tensor `stored` of a header. If that is NULL, the header has not been read, and is
     * that of the blob here. */
    const tl_header *header;
    const tl_tensor_info *stored;
    uint64_t blob_offset;
    uint64_t blob_size;
    _Atomic(tl_tile_bytes *) bytes;
} tl_tile;

/* Makes a tile of all of a tensor. Its header starts at `offset` in the shard. */
tl_tile tl_tile_of(const tl_header *header, const tl_tensor_info *tensor, uint32_t shard,
                   uint64_t offset);

tl_tile tl_tile_of_blob(const tl_dcp_blob *blob);

static inline uint64_t tl_tile_start(const tl_tile *tile, size_t dimension) {
    return tile->start ? tile->start[dimension] : 0;
}

/* Returns how many values an element has along a dimension, where a pair of FP4 values is one. */
static inline uint64_t tl_values_per_element(tl_dtype dtype, size_t rank, size_t dimension) {
    return dtype == TL_DTYPE_F4 && dimension + 1 == rank ? 2 : 1;
}

/* Finds where its bytes are, the first time that any thread asks. */
tl_status tl_tile_locate(tl_tile *tile, const tl_shard *shards, tl_cancel_check cancel_check,
                         const tl_tile_bytes **bytes, tl_error *error);

#endif
