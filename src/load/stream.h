/* Streams as the library opens them for itself. */
#ifndef TL_LOAD_STREAM_H
#define TL_LOAD_STREAM_H

#include "load/plan/plan.h"

/* The options have been checked. */
tl_status tl_stream_start(const tl_model *model, const tl_load_options *options, tl_load_mode mode,
                          tl_stream **stream, tl_error *error);

/* The budget of its options, or less if the process has too little memory for that. */
uint64_t tl_stream_fitted_budget(const tl_stream *stream);

#endif
