#include "format/encoding.h"

#include <stdint.h>
#include <string.h>

static bool is_integer(tl_dtype dtype) {
    return dtype == TL_DTYPE_I64 || dtype == TL_DTYPE_I32 || dtype == TL_DTYPE_I16 ||
           dtype == TL_DTYPE_I8 || dtype == TL_DTYPE_U8;
}

bool tl_can_negate(tl_dtype dtype) {
    return is_integer(dtype) || dtype == TL_DTYPE_F64 || dtype == TL_DTYPE_F32 ||
           dtype == TL_DTYPE_F16 || dtype == TL_DTYPE_BF16 || dtype == TL_DTYPE_C64;
}

/* A complex number is two floats, the real one first. */
void tl_decode_elements(unsigned char *bytes, size_t count, size_t stride, tl_dtype dtype,
                        unsigned encoding) {
    if (encoding == 0)
        return;
    unsigned width = tl_dtype_bits(dtype);
    uint64_t top = (uint64_t)1 << (width - 1);
    uint64_t signs = encoding & TL_CONJUGATED ? top : 0;
    bool negates_integers = encoding & TL_NEGATED && is_integer(dtype);
    if (encoding & TL_NEGATED && !negates_integers)
        signs ^= dtype == TL_DTYPE_C64 ? top | top >> 32 : top;
    for (; count > 0; count--, bytes += stride) {
        uint64_t bits = 0;
        memcpy(&bits, bytes, width / 8);
        if (encoding & TL_BYTE_SWAPPED) {
            bits = __builtin_bswap64(bits) >> (64 - width);
            bits = dtype == TL_DTYPE_C64 ? bits << 32 | bits >> 32 : bits;
        }
        bits = negates_integers ? -bits : bits ^ signs;
        memcpy(bytes, &bits, width / 8);
    }
}
