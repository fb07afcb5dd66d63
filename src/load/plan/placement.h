/* Giving the tensors of a plan their memory, with neighbours in one buffer. */
#ifndef TL_LOAD_PLAN_PLACEMENT_H
#define TL_LOAD_PLAN_PLACEMENT_H

#include "load/plan/plan.h"

typedef struct tl_placer {
    tl_plan *plan;
    size_t buffer_size; /* No more tensors join a buffer that has reached this size. */
    size_t padding_left;
    size_t placed; /* So many from the start of the sequence have their memory. */
    bool recycles; /* Large tensors stand alone, in pages that come from the context. */
    const tl_load_options *options; /* For the allocator. */
} tl_placer;

/* It borrows the options. */
tl_placer tl_placer_for(tl_plan *plan, const tl_load_options *options);

/* Places the first `count` tensors of the sequence, and perhaps later ones with them.
 * On the host, that takes address space only: memory is used as the bytes arrive. */
tl_status tl_place(tl_placer *placer, size_t count, tl_error *error);

#endif
