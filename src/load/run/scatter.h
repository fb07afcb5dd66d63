/* Where a chunk's bytes land when they are read, and getting them home from there. */
#ifndef TL_LOAD_RUN_SCATTER_H
#define TL_LOAD_RUN_SCATTER_H

#include "load/plan/chunk.h"
#include "source/engine.h"

enum {
    TL_MOST_VECTORS = 512
};

/* Staging of this size is enough for any chunk that is one contiguous range in memory too. */
#define TL_SMALL_STAGING (48 * TL_KIB)

typedef struct tl_landing {
    size_t block;     /* What file offsets and lengths must be multiples of. */
    size_t alignment; /* What addresses must be multiples of. */
    bool reaches_gpu; /* The engine can read into GPU memory. */
    unsigned char *staging;
    size_t staging_size;
    struct iovec *vectors; /* TL_MOST_VECTORS of them. */
} tl_landing;

/* Describes the read for a chunk. Returns false if the staging is too small; the chunk's size
 * plus two blocks always is enough. */
bool tl_scatter(const tl_chunk *chunk, const tl_landing *landing, tl_read *read);

/* Faults in the memory that the chunk will fill. */
void tl_prefault_chunk(const tl_chunk *chunk);

/* After the read: sums what is being verified, and casts or moves what is not yet home, on the
 * host. */
void tl_deliver(const tl_chunk *chunk, const tl_read *read);

#endif
