/* A source that has nothing but zeros, of a size that its owner sets. */
#ifndef TL_SOURCE_ZEROS_H
#define TL_SOURCE_ZEROS_H

#include "source/source.h"

/* Returns NULL when memory runs out. It follows the strategy of a load's other sources. */
tl_source *tl_zeros_create(const char *path);

#endif
