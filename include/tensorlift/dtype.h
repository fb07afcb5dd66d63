/* Element types. */
#ifndef TENSORLIFT_DTYPE_H
#define TENSORLIFT_DTYPE_H

#include <stdbool.h>

#include <tensorlift/text.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero is no dtype. The numbers have no gaps and never change. */
typedef enum tl_dtype {
    TL_DTYPE_U64 = 1,
    TL_DTYPE_I64,
    TL_DTYPE_F64,
    TL_DTYPE_C64,
    TL_DTYPE_F32,
    TL_DTYPE_U32,
    TL_DTYPE_I32,
    TL_DTYPE_BF16,
    TL_DTYPE_F16,
    TL_DTYPE_U16,
    TL_DTYPE_I16,
    TL_DTYPE_F8_E5M2FNUZ,
    TL_DTYPE_F8_E4M3FNUZ,
    TL_DTYPE_F8_E8M0,
    TL_DTYPE_F8_E4M3,
    TL_DTYPE_F8_E5M2,
    TL_DTYPE_I8,
    TL_DTYPE_U8,
    TL_DTYPE_F6_E3M2,
    TL_DTYPE_F6_E2M3,
    TL_DTYPE_F4,
    TL_DTYPE_BOOL,
} tl_dtype;

/* Returns the static name that headers use, such as "BF16", or NULL for an unknown value. */
const char *tl_dtype_name(tl_dtype dtype);

/* Returns the width of one element, or 0 for an unknown value. */
unsigned tl_dtype_bits(tl_dtype dtype);

/* Looks a name up, case-sensitively. Returns false, leaving `dtype` alone, if there is none. */
bool tl_dtype_find(tl_text name, tl_dtype *dtype);

/* Returns the dtype that a tensor has after a cast to `target`, which is its own if casts leave it
 * alone or `target` is 0. Returns 0 for a target other than F64, F32, F16 and BF16. */
tl_dtype tl_dtype_cast(tl_dtype dtype, tl_dtype target);

#ifdef __cplusplus
}
#endif

#endif
