/* Casts between floating-point dtypes, with PyTorch's results. */
#ifndef TL_FORMAT_CAST_H
#define TL_FORMAT_CAST_H

#include <tensorlift/dtype.h>

#define TL_CAST_TARGETS "F64, F32, F16 or BF16"

bool tl_is_cast_target(tl_dtype dtype);

/* Converts `count` elements to another dtype, at any alignment. The ranges must not overlap.
 * Returns false if no finite value can have become infinite. */
bool tl_cast(void *to, tl_dtype to_dtype, const void *from, tl_dtype from_dtype, size_t count);

/* The same, with only the instructions that every CPU of its architecture has. */
bool tl_cast_portable(void *to, tl_dtype to_dtype, const void *from, tl_dtype from_dtype,
                      size_t count);

#endif
