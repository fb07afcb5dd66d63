/* Making a model stand for the result of deltas. Its loads then patch what they read. */
#ifndef TL_DELTA_PATCHED_H
#define TL_DELTA_PATCHED_H

#include "delta/delta.h"
#include "model/model.h"

/* For a model that is being opened, and is to be closed after a failure. It takes the delta over in
 * any case. What the headers can tell of a wrong base is refused here, and the rest by each load.
 */
tl_status tl_model_patch(tl_model *model, tl_delta *delta, tl_error *error);

/* Keeps just the tensors of a patched model that are below the key, and drops that from their
 * names. */
tl_status tl_model_select_patched(tl_model *model, tl_text key, tl_error *error);

/* For a model whose tensors all have checksums. It trusts those. */
tl_status tl_model_identify(const tl_model *model, tl_content_id *id, tl_error *error);

#endif
