/* Applying a tensor's deltas to the bytes of a chunk, wherever its read has left them. */
#ifndef TL_LOAD_RUN_PATCH_H
#define TL_LOAD_RUN_PATCH_H

#include "load/run/span.h"

/* `finder` has not passed the tensor's first byte in the chunk. `*codec` starts as NULL, and is for
 * the caller to free. */
tl_status tl_patch_chunk(const tl_chunk *chunk, const tl_planned_tensor *tensor, tl_finder finder,
                         tl_codec **codec, tl_error *error);

#endif
