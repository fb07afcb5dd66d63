/* Streaming tensors in flat pieces, for work whose memory must not grow with the largest tensor. */
#ifndef TL_LOAD_PIECES_H
#define TL_LOAD_PIECES_H

#include <tensorlift/load.h>

#include "base/arithmetic.h"

/* A piece has this many elements, or the rest of its tensor. In every dtype that is 8 MiB or
 * less, and a whole number of checksum blocks. */
#define TL_PIECE_ELEMENTS TL_MIB

/* An empty tensor has one piece too. */
uint64_t tl_count_pieces(const tl_tensor_info *tensor);

/* Opens a stream of the pieces of these tensors, in order. `options` say all but what to load. */
tl_status tl_stream_pieces(const tl_model *model, const tl_tensor_info *const *tensors,
                           size_t count, tl_load_options options, tl_stream **stream,
                           tl_error *error);

/* The same without the first `skipped[i]` elements of each: whole pieces, or all of it. */
tl_status tl_stream_pieces_from(const tl_model *model, const tl_tensor_info *const *tensors,
                                const uint64_t *skipped, size_t count, tl_load_options options,
                                tl_stream **stream, tl_error *error);

#endif
