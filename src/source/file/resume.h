/* Resuming after short and interrupted reads, for every engine of a local file. */
#ifndef TL_SOURCE_FILE_RESUME_H
#define TL_SOURCE_FILE_RESUME_H

#include "source/engine.h"

/* Returns how many vectors the next attempt has, at `read->offset + read->done`. */
int tl_read_remainder(tl_read *read, const struct iovec **vectors);

/* Takes an attempt's result, a size or a negative errno. Returns whether the read is over. */
bool tl_read_advance(tl_read *read, ssize_t result);

#endif
