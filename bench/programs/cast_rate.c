/* cast_rate FROM TO counted|bare: times a cast as a load does it, from one chunk of staging.
 *
 * The bare one is the library's own code, compiled here with its count unused, so that the
 * compiler takes the counting out of the loops. */
#include "bench.h"

#include "format/loss.h"

/* NOLINTBEGIN(bugprone-suspicious-include,readability-identifier-naming) */
#define tl_cast unused_cast
#define tl_cast_portable unused_cast_portable
#define tl_dtype_cast unused_dtype_cast
#define tl_is_cast_target unused_is_cast_target
tl_dtype tl_dtype_cast(tl_dtype dtype, tl_dtype target);
#include "format/cast.c"
/* NOLINTEND(bugprone-suspicious-include,readability-identifier-naming) */

#define TARGET_SIZE (256 * TL_MIB)

enum {
    PASSES = 8
};

#ifdef __x86_64__
AVX2 __attribute__((flatten)) static size_t narrow_bare(void *to, tl_dtype dtype,
                                                        const any_u32 *from, size_t count) {
    narrow_avx2(to, dtype, from, count);
    return 0;
}
#define BARE_KERNELS ((kernels){widen_avx2, narrow_bare})
#else
static size_t narrow_bare(void *to, tl_dtype dtype, const any_u32 *from, size_t count) {
    narrow(to, dtype, from, count);
    return 0;
}
#define BARE_KERNELS ((kernels){widen_baseline, narrow_bare})
#endif

int main(int count, char **words) {
    tl_dtype from = 0;
    tl_dtype to = 0;
    require(count == 4 && tl_dtype_find(tl_text_of(words[1]), &from) &&
                tl_dtype_find(tl_text_of(words[2]), &to) && tl_dtype_bits(to) == 16,
            "usage: cast_rate FROM F16|BF16 counted|bare");
    bool is_bare = strcmp(words[3], "bare") == 0;
    unsigned char *source = (unsigned char *)map_huge_pages(HUGE_PAGE);
    /* Random bits have NaNs, infinities and values that overflow. */
    for (size_t i = 0; i < HUGE_PAGE; i++)
        source[i] = (unsigned char)random();
    unsigned char *target = memset(map_huge_pages(TARGET_SIZE), 1, TARGET_SIZE);
    size_t elements = HUGE_PAGE * 8 / tl_dtype_bits(from);
    tl_loss loss = {0};
    double start = seconds_now();
    for (size_t at = 0; at < PASSES * TARGET_SIZE; at += 2 * elements) {
        if (is_bare)
            cast(BARE_KERNELS, target + at % TARGET_SIZE, to, source, from, elements);
        else
            tl_cast_counting(target + at % TARGET_SIZE, to, source, from, elements, &loss);
    }
    printf("{\"seconds\": %.6f}\n", seconds_now() - start);
    return 0;
}
