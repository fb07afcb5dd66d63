/* A source that is no file: its `read` function makes its bytes, for loads too. */
#ifndef TL_SOURCE_COMPUTED_H
#define TL_SOURCE_COMPUTED_H

#include "source/source.h"

/* A kind's own struct starts with this. All loads share the handle. */
typedef struct tl_computed_source {
    tl_source source;
    tl_handle handle;
} tl_computed_source;

/* As tl_source_create(), for ops that have the two functions below. */
void *tl_computed_create(const tl_source_ops *ops, size_t size, const char *path);

tl_status tl_computed_open_handle(const tl_source *source, const tl_strategy *strategy,
                                  tl_handle **handle, tl_error *error);
tl_status tl_computed_prepare(tl_read *read, uint64_t begin, uint64_t end);

/* Returns one that has nothing but zeros, or NULL when memory runs out. Its owner sets its size. */
tl_source *tl_zeros_create(const char *path);

#endif
