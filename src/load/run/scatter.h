/* Where a chunk's bytes land when they are read. */
#ifndef TL_LOAD_RUN_SCATTER_H
#define TL_LOAD_RUN_SCATTER_H

#include "load/plan/chunk.h"
#include "source/engine.h"

enum {
    TL_MOST_VECTORS = 512
};

/* Staging of this size is enough for any chunk that is one contiguous range in memory too. */
#define TL_SMALL_STAGING (48 * TL_KIB)

/* Gives a prepared read its range and its vectors, of which there may be TL_MOST_VECTORS. It
 * returns false and changes nothing in the read if the staging is too small. The chunk's size plus
 * two blocks always is enough. */
bool tl_scatter(const tl_chunk *chunk, struct iovec staging, struct iovec *vectors, bool may_shift,
                tl_read *read);

/* Faults in the memory that the chunk will fill. Returns whether it found memory of the caller's
 * that needed none of that, such as a live model's parameters. */
bool tl_prefault_chunk(const tl_chunk *chunk);

#endif
