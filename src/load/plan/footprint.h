/* The bytes that a request's tensor takes in the caller's buffer. */
#ifndef TL_LOAD_PLAN_FOOTPRINT_H
#define TL_LOAD_PLAN_FOOTPRINT_H

#include "load/plan/planned_tensor.h"

/* Checks a request's strides for its tensor, and finds the bytes from the first to the last. */
tl_status tl_measure_footprint(const tl_tensor_info *result, const int64_t *strides, uint64_t *span,
                               tl_error *error);

/* Refuses tensors whose memory may overlap. They may interleave, as the columns of one matrix do.
 * It reorders the list. */
tl_status tl_check_footprints(tl_planned_tensor **tensors, size_t count, tl_error *error);

#endif
