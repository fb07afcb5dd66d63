/* What the dtype table knows beyond the public header. */
#ifndef TL_FORMAT_DTYPE_H
#define TL_FORMAT_DTYPE_H

#include <tensorlift/dtype.h>

/* A saved file has its tensors by ascending order of their dtypes, which must be known ones. */
unsigned tl_dtype_order(tl_dtype dtype);

#endif
