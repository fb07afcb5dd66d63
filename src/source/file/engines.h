/* The engines of a local file. Each is in the file of its name. */
#ifndef TL_SOURCE_FILE_ENGINES_H
#define TL_SOURCE_FILE_ENGINES_H

#include "source/engine.h"

extern const tl_engine_ops tl_threads_engine;
extern const tl_engine_ops tl_uring_engine;
extern const tl_engine_ops tl_map_engine;
extern const tl_engine_ops tl_cufile_engine;

/* Returns 0 if io_uring works, or a negative errno. */
int tl_try_uring(tl_context *context);

/* Say why the uring engine's `open` returned `result`: in a few words, or as an error. */
const char *tl_uring_refusal(int result);
tl_status tl_fail_uring(tl_error *error, const char *path, int result);

#endif
