/* Holding tensors against the CRC-32s of the zip entries that they lie in. One of those covers a
 * whole storage, which many tensors may share and a load may take little of. So this has reads of
 * its own, and a model remembers each verdict. */
#ifndef TL_MODEL_CRC_H
#define TL_MODEL_CRC_H

#include "model/model.h"

/* Under deltas, the checksums of their base take the place of these. */
static inline bool tl_model_has_crcs(const tl_model *model) {
    return tl_model_is_pytorch(model) && !model->patching;
}

/* The verdict is TL_CRC_UNCHECKED if any part of the tensor has no CRC. Any thread may call it. */
tl_status tl_model_check_crcs(const tl_model *model, const tl_tensor_info *tensor,
                              tl_cancel_check cancel_check, tl_crc_verdict *verdict,
                              tl_error *error);

#endif
