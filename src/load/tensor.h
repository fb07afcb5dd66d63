/* A tensor that has arrived, as the caller holds it. It keeps nothing of its load. */
#ifndef TL_LOAD_TENSOR_H
#define TL_LOAD_TENSOR_H

#include "load/plan/plan.h"

struct tl_tensor {
    tl_model *model; /* For its name and shape. */
    const tl_tensor_info *stored;
    tl_sliced *sliced; /* If there is one, it describes the tensor. */
    const tl_gpu *gpu; /* NULL on the host. */
    unsigned char *data;
    tl_lease lease;
    bool was_checked; /* Against checksums. */
};

/* Moves the memory of a planned tensor to a new one. Returns NULL when memory runs out. */
tl_tensor *tl_tensor_hand_over(tl_plan *plan, tl_planned_tensor *planned);

/* Copies a flat slice of a tensor on the host that has a `sliced`. The first such copy gets the
 * counts of what its cast has lost. */
tl_status tl_tensor_copy_flat(const tl_tensor *tensor, const tl_slice *slice, tl_tensor **copy,
                              tl_error *error);

/* As tl_tensor_free(), for one whose neighbours all go too: its pages wait for theirs. */
void tl_tensor_free_with_neighbours(tl_tensor *tensor);

/* Warns of what its cast has lost, and perhaps of what its name tells too. */
void tl_tensor_warn_of_cast(const tl_tensor *tensor, bool of_role, tl_warner warner);

#endif
