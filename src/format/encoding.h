/* Stored values that are not yet the tensor's values. */
#ifndef TL_FORMAT_ENCODING_H
#define TL_FORMAT_ENCODING_H

#include <stddef.h>

#include <tensorlift/dtype.h>

/* An encoding is any set of these. */
enum {
    TL_BYTE_SWAPPED = 1,
    TL_CONJUGATED = 2,
    TL_NEGATED = 4,
};

bool tl_can_negate(tl_dtype dtype);

/* Decodes `count` elements in place, which are `stride` bytes apart. */
void tl_decode_elements(unsigned char *bytes, size_t count, size_t stride, tl_dtype dtype,
                        unsigned encoding);

#endif
