/* Holding the tensors of a load against their file's checksums. */
#ifndef TL_LOAD_PLAN_CHECK_H
#define TL_LOAD_PLAN_CHECK_H

#include "load/plan/planned_tensor.h"
#include "model/model.h"

/* If its shard or its first delta has checksums, gives the tensor a check and widens its range to
 * whole blocks. */
tl_status tl_check_prepare(tl_planned_tensor *tensor, const tl_model *model, tl_error *error);

/* For PyTorch's files: reads what the tensors' CRCs cover, and gives each its verdict. */
tl_status tl_check_crcs(const tl_model *model, tl_planned_tensor *tensors, size_t count,
                        tl_context *context, tl_canceller canceller, tl_error *error);

/* What the checks of one load have found. It belongs to the calling thread. */
typedef struct tl_findings {
    tl_damage_callback on_damage;
    void *context;
    size_t verified;
    size_t damaged;
    tl_error summary;
} tl_findings;

/* Judges a tensor that has arrived. */
tl_status tl_check_judge(const tl_planned_tensor *tensor, tl_findings *findings, tl_error *error);

/* Counts a damaged tensor, and tells the callback. */
void tl_findings_add(tl_findings *findings, const tl_tensor_info *tensor, const char *message);

/* Fails with a message that lists the damaged tensors, if there are any. */
tl_status tl_findings_conclude(const tl_findings *findings, tl_error *error);

#endif
