/* The plain values of a pickle as text, for names and for the metadata. */
#ifndef TL_FORMAT_TORCH_PLAIN_H
#define TL_FORMAT_TORCH_PLAIN_H

#include "format/torch/pickle.h"

/* Whether it is None, a bool, a number, a string or the name of a global. */
bool tl_is_scalar(const tl_pickle *pickle, tl_pickle_id id);

/* Writes a scalar as Python's json module does. A string is quoted only on request. */
void tl_build_scalar(tl_builder *text, const tl_pickle *pickle, tl_pickle_id id, bool is_quoted);

/* Writes a dict's key as a part of a name. Returns false if it has no spelling. It may stop once
 * the text is longer than `most` bytes. */
bool tl_build_key(tl_builder *text, const tl_pickle *pickle, tl_pickle_id key, size_t most);

#endif
