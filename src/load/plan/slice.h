/* From NumPy's start:stop:step, and from a stored tensor's strides, to a layout. */
#ifndef TL_LOAD_PLAN_SLICE_H
#define TL_LOAD_PLAN_SLICE_H

#include "format/loss.h"
#include "load/plan/layout.h"

/* A slice of a tensor, in one allocation that free() releases. */
typedef struct tl_sliced {
    tl_tensor_info info; /* With the slice's shape and size, and the offset of its first extent. */
    tl_layout layout;
    tl_grid grid;
    tl_loss loss; /* Of a cast. */
    uint64_t shape[];
} tl_sliced;

/* The distances between neighbours along each dimension. NULL means row-major without gaps. */
typedef struct tl_strides {
    const uint64_t *stored; /* In elements. */
    const int64_t *target;  /* In bytes of the dtype below. */
    tl_dtype target_dtype;
} tl_strides;

tl_status tl_sliced_create(const tl_tensor_info *tensor, tl_strides strides, const tl_slice *slices,
                           size_t slice_count, tl_sliced **sliced, tl_error *error);

/* If it is a cast: adds what the name tells of its loss, what was counted, or both. It accepts
 * NULL. */
void tl_sliced_report_loss(const tl_sliced *sliced, const tl_tensor_info *stored, bool of_role,
                           bool of_counts, tl_loss_report *report);

#endif
