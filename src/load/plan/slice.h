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

/* `strides` are as in tl_stored_tensor. The result is row-major whatever they are. */
tl_status tl_sliced_create(const tl_tensor_info *tensor, const uint64_t *strides,
                           const tl_slice *slices, size_t slice_count, tl_sliced **sliced,
                           tl_error *error);

/* If it is a cast: adds what the name tells of its loss, what was counted, or both. It accepts
 * NULL. */
void tl_sliced_report_loss(const tl_sliced *sliced, const tl_tensor_info *stored, bool of_role,
                           bool of_counts, tl_loss_report *report);

#endif
