/* Casts between floating-point dtypes, with PyTorch's results. */
#ifndef TL_FORMAT_CAST_H
#define TL_FORMAT_CAST_H

#include <tensorlift/dtype.h>

#define TL_CAST_TARGETS "F64, F32, F16 or BF16"

bool tl_is_cast_target(tl_dtype dtype);

/* Converts `count` elements to another dtype, at any alignment. The ranges must not overlap.
 * Returns how many finite values became infinite, for a count below 2^32. */
size_t tl_cast(void *to, tl_dtype to_dtype, const void *from, tl_dtype from_dtype, size_t count);

/* The same, with only the instructions that every CPU of its architecture has. */
size_t tl_cast_portable(void *to, tl_dtype to_dtype, const void *from, tl_dtype from_dtype,
                        size_t count);

#endif
