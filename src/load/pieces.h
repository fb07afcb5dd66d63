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

typedef struct tl_piece_stream tl_piece_stream;

/* Opens a stream of the pieces of these tensors, in order. `options` say all but what to load.
 * `skipped` is NULL, or has for each tensor how many elements to leave out at its start: whole
 * pieces, or all of it. */
tl_status tl_piece_stream_open(const tl_model *model, const tl_tensor_info *const *tensors,
                               size_t count, const uint64_t *skipped, tl_load_options options,
                               tl_piece_stream **stream, tl_error *error);

/* As tl_stream_next() and tl_stream_close(). */
tl_status tl_piece_stream_next(tl_piece_stream *stream, tl_tensor **piece, tl_error *error);
void tl_piece_stream_close(tl_piece_stream *stream);

#endif
