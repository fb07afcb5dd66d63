/* Tensors that no single range of a file holds as they are: those that ranks have saved in tiles,
 * and those whose strides overlap or whose values are encoded. An assembly puts them end to end in
 * row-major order, as a source of its own, so that the pipeline reads them as it reads any others.
 */
#ifndef TL_MODEL_ASSEMBLY_H
#define TL_MODEL_ASSEMBLY_H

#include "model/tile.h"
#include "os/listing.h"
#include "source/computed.h"

typedef struct tl_assembled_tensor {
    tl_tensor_info
        info; /* Its offset is one in the assembly, and its shard that of a first tile. */
    tl_tile *tiles;
    size_t tile_count;
} tl_assembled_tensor;

typedef struct tl_assembly {
    tl_computed_source base; /* First, so that its source is the assembly. */
    const tl_shard *shards;
    tl_tile *tiles;
    size_t tile_count;
    size_t tile_capacity;
    tl_assembled_tensor *tensors; /* In the order of their offsets. */
    size_t tensor_count;
    uint64_t *dimensions;
    /* What tiles point into, beside the shards' headers. */
    tl_listing allocations;
    tl_header **headers;
    size_t header_count;
} tl_assembly;

/* Returns false when memory runs out. */
bool tl_assembly_add(tl_assembly *assembly, tl_tile tile);

/* Makes the tensors, and checks that the tiles of each cover it exactly once. */
tl_status tl_assembly_finish(tl_assembly *assembly, size_t shard_count, tl_error *error);

/* Returns the first tensor that ends after the offset, or the end of the list. */
tl_assembled_tensor *tl_assembly_seek(const tl_assembly *assembly, uint64_t offset);

/* It accepts NULL. */
void tl_assembly_free(tl_assembly *assembly);

#endif
