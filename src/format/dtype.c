#include "format/dtype.h"

#include "base/arithmetic.h"
#include "base/text.h"

#define DTYPE(name, bits, order) [TL_DTYPE_##name] = {{#name, sizeof #name - 1}, (bits), (order)}

/* The order is the one that safetensors writes in. Wider dtypes come first, which keeps every
 * element aligned. */
static const struct {
    tl_text name;
    unsigned bits;
    unsigned order;
} dtypes[] = {
    DTYPE(U64, 64, 1),         DTYPE(I64, 64, 2),     DTYPE(F64, 64, 3),
    DTYPE(C64, 64, 4),         DTYPE(F32, 32, 5),     DTYPE(U32, 32, 6),
    DTYPE(I32, 32, 7),         DTYPE(BF16, 16, 8),    DTYPE(F16, 16, 9),
    DTYPE(U16, 16, 10),        DTYPE(I16, 16, 11),    DTYPE(F8_E5M2FNUZ, 8, 12),
    DTYPE(F8_E4M3FNUZ, 8, 13), DTYPE(F8_E8M0, 8, 14), DTYPE(F8_E4M3, 8, 15),
    DTYPE(F8_E5M2, 8, 16),     DTYPE(I8, 8, 17),      DTYPE(U8, 8, 18),
    DTYPE(F6_E3M2, 6, 19),     DTYPE(F6_E2M3, 6, 20), DTYPE(F4, 4, 21),
    DTYPE(BOOL, 8, 22),
};

const char *tl_dtype_name(tl_dtype dtype) {
    return (size_t)dtype < TL_COUNT_OF(dtypes) ? dtypes[dtype].name.data : NULL;
}

unsigned tl_dtype_bits(tl_dtype dtype) {
    return (size_t)dtype < TL_COUNT_OF(dtypes) ? dtypes[dtype].bits : 0;
}

unsigned tl_dtype_order(tl_dtype dtype) {
    return dtypes[dtype].order;
}

/* For a few letters, a call of memcmp() takes longer than this. */
static bool is_spelt(tl_text name, tl_text known) {
    size_t same = 0;
    while (name.size == known.size && same < known.size && name.data[same] == known.data[same])
        same++;
    return same == known.size;
}

bool tl_dtype_find(tl_text name, tl_dtype *dtype) {
    for (size_t i = 1; i < TL_COUNT_OF(dtypes); i++) {
        if (is_spelt(name, dtypes[i].name)) {
            *dtype = (tl_dtype)i;
            return true;
        }
    }
    return false;
}
