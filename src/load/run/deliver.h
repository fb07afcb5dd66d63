/* After a read: summing what is being verified, and casting or moving the bytes that have not
 * landed in their place. */
#ifndef TL_LOAD_RUN_DELIVER_H
#define TL_LOAD_RUN_DELIVER_H

#include "load/plan/chunk.h"
#include "source/engine.h"

/* For a destination that the CPU cannot store to, casts and strided slices are packed in `room`
 * first. The writes may then be left pending, but never after a failure. */
tl_status tl_deliver(const tl_chunk *chunk, const tl_read *read, struct iovec room,
                     bool is_non_temporal, tl_writes *writes, tl_error *error);

/* How much room that takes for a chunk of this size. */
static inline size_t tl_packing_room(const tl_plan *plan, size_t chunk_size) {
    return plan->needs_packing ? tl_round_up(2 * chunk_size, 4 * TL_KIB) : 0;
}

#endif
