/* The last step of opening a model, once its tensors are listed. */
#ifndef TL_MODEL_FINISH_H
#define TL_MODEL_FINISH_H

#include "base/warning.h"
#include "model/model.h"

/* Gives it an assembly if some tensor needs one, selects what is below the key, and warns of what
 * cannot be read. With `is_row_major`, no tensor is left with strides. */
tl_status tl_model_finish(tl_model *model, tl_text key, bool is_row_major, tl_warner warner,
                          tl_error *error);

#endif
