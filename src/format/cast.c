/* Every cast goes by way of F32, which holds all the narrower dtypes exactly. From F64 to 16 bits
 * the first step rounds to odd, so that the result is as if it were rounded once.
 *
 * The loops have no branches, so the compiler makes vector code of them: once for the baseline,
 * which is SSE2 or NEON, and once for AVX2. Only F16, and narrowing to BF16, have instructions
 * that it would not find. */
#include "format/cast.h"

#include <math.h>
#include <string.h>

#include "base/arithmetic.h"

#define INLINE static inline __attribute__((always_inline))

typedef uint16_t any_u16 __attribute__((aligned(1), may_alias));
typedef uint32_t any_u32 __attribute__((aligned(1), may_alias));
typedef double any_f64 __attribute__((aligned(1), may_alias));

#define F32_INFINITY 0x7F800000U
#define F32_NAN 0x7FC00000U

/* The least magnitudes that round to infinity: two as the bits of an F32, and one as an F64. */
#define BF16_OVERFLOW 0x7F7F8000U
#define F16_OVERFLOW 0x477FF000U
#define F32_OVERFLOW 0x1.ffffffp127

bool tl_is_cast_target(tl_dtype dtype) {
    return dtype == TL_DTYPE_F64 || dtype == TL_DTYPE_F32 || dtype == TL_DTYPE_F16 ||
           dtype == TL_DTYPE_BF16;
}

tl_dtype tl_dtype_cast(tl_dtype dtype, tl_dtype target) {
    bool is_fp8 = dtype >= TL_DTYPE_F8_E5M2FNUZ && dtype <= TL_DTYPE_F8_E5M2;
    if (target && !tl_is_cast_target(target))
        return (tl_dtype)0;
    return target && (is_fp8 || tl_is_cast_target(dtype)) ? target : dtype;
}

INLINE uint32_t bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float float_of(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint32_t pick(bool condition, uint32_t then, uint32_t otherwise) {
    uint32_t mask = -(uint32_t)condition;
    return (then & mask) | (otherwise & ~mask);
}

/* Widens a finite float of `width` bits, of which `fraction` follow the exponent. */
INLINE uint32_t from_finite(uint32_t code, unsigned width, unsigned fraction, uint32_t bias) {
    uint32_t magnitude = code & ((1U << (width - 1)) - 1);
    uint32_t normal = (magnitude << (23 - fraction)) + ((127 - bias) << 23);
    float step = float_of((127 + 1 - bias - fraction) << 23);
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * step);
    return code >> (width - 1) << 31 | pick(magnitude >> fraction == 0, subnormal, normal);
}

INLINE uint32_t from_f16(uint32_t code) {
    return from_finite(code, 16, 10, 15) | pick((code & 0x7C00) == 0x7C00, F32_INFINITY, 0);
}

/* Rounds to the nearest, and a tie to even. Adding 0.5 has the CPU do that for a subnormal. */
INLINE uint16_t to_f16(uint32_t bits) {
    uint32_t magnitude = bits & 0x7FFFFFFF;
    uint32_t normal = (magnitude - ((127U - 15) << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
    uint32_t code = pick(magnitude < bits_of(0x1p-14F), subnormal, normal);
    code = pick(magnitude >= bits_of(0x1p16F), 0x7C00, code);
    return (uint16_t)((bits >> 16 & 0x8000) |
                      pick(magnitude > F32_INFINITY, 0x7E00 | (magnitude >> 13 & 0x3FF), code));
}

INLINE uint16_t to_bf16(uint32_t bits) {
    uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return (uint16_t)(pick((bits & 0x7FFFFFFF) > F32_INFINITY, F32_NAN, rounded) >> 16);
}

/* Cuts towards zero, and sets the last bit if that lost anything. */
INLINE uint32_t to_odd_f32(double value) {
    float nearest = (float)value;
    return (bits_of(nearest) - (fabs((double)nearest) > fabs(value))) | ((double)nearest != value);
}

#define EACH(result)                                                                               \
    for (size_t i = 0; i < count; i++)                                                             \
    (result)

INLINE void widen(any_u32 *restrict to, const void *restrict from, tl_dtype dtype, size_t count) {
    const uint8_t *bytes = from;
    const any_u16 *halves = from;
    if (dtype == TL_DTYPE_F64)
        EACH(to[i] = to_odd_f32(((const any_f64 *)from)[i]));
    else if (dtype == TL_DTYPE_BF16)
        EACH(to[i] = (uint32_t)halves[i] << 16);
    else if (dtype == TL_DTYPE_F16)
        EACH(to[i] = from_f16(halves[i]));
    else if (dtype == TL_DTYPE_F8_E5M2)
        EACH(to[i] = from_f16((uint32_t)bytes[i] << 8));
    else if (dtype == TL_DTYPE_F8_E4M3)
        EACH(to[i] = pick((bytes[i] & 0x7F) == 0x7F, F32_NAN, from_finite(bytes[i], 8, 3, 7)));
    else if (dtype == TL_DTYPE_F8_E5M2FNUZ)
        EACH(to[i] = pick(bytes[i] == 0x80, F32_NAN, from_finite(bytes[i], 8, 2, 16)));
    else if (dtype == TL_DTYPE_F8_E4M3FNUZ)
        EACH(to[i] = pick(bytes[i] == 0x80, F32_NAN, from_finite(bytes[i], 8, 3, 8)));
    else /* E8M0 is an exponent alone. Its ends, 2^-127 and NaN, both set F32's next bit. */
        EACH(to[i] = (uint32_t)bytes[i] << 23 | pick((uint8_t)(bytes[i] + 1) <= 1, 1U << 22, 0));
}

/* Whether the magnitude is finite and at least `least`. The offset turns the
 * two bounds into one signed comparison, which vectors have. */
INLINE uint32_t overflows(uint32_t bits, uint32_t least) {
    return (int32_t)((bits & 0x7FFFFFFF) + (0x80000000U - F32_INFINITY)) >
           (int32_t)(least + (0x80000000U - F32_INFINITY) - 1);
}

/* These return how many finite values became infinite. They count in the loop that casts, since a
 * second pass would cost as much as the first. */

INLINE size_t narrow(void *restrict to, tl_dtype dtype, const any_u32 *restrict from,
                     size_t count) {
    any_u16 *halves = to;
    uint32_t lost = 0;
    if (dtype == TL_DTYPE_F64)
        EACH(((any_f64 *)to)[i] = float_of(from[i]));
    else if (dtype == TL_DTYPE_BF16)
        EACH((halves[i] = to_bf16(from[i]), lost += overflows(from[i], BF16_OVERFLOW)));
    else
        EACH((halves[i] = to_f16(from[i]), lost += overflows(from[i], F16_OVERFLOW)));
    return lost;
}

INLINE size_t narrow_to_f32(any_u32 *restrict to, const any_f64 *restrict from, size_t count) {
    size_t lost = 0;
    EACH((to[i] = bits_of((float)from[i]),
          lost += (size_t)((fabs(from[i]) >= F32_OVERFLOW) & (fabs(from[i]) < INFINITY))));
    return lost;
}

typedef struct kernels {
    void (*widen)(any_u32 *to, const void *from, tl_dtype dtype, size_t count);
    size_t (*narrow)(void *to, tl_dtype dtype, const any_u32 *from, size_t count);
} kernels;

static void widen_baseline(any_u32 *to, const void *from, tl_dtype dtype, size_t count) {
    widen(to, from, dtype, count);
}

static size_t narrow_baseline(void *to, tl_dtype dtype, const any_u32 *from, size_t count) {
    return narrow(to, dtype, from, count);
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c"))) /* Every CPU with the first has the second. */

AVX2 static void widen_avx2(any_u32 *to, const void *from, tl_dtype dtype, size_t count) {
    const any_u16 *halves = from;
    for (; dtype == TL_DTYPE_F16 && count >= 8; to += 8, halves += 8, count -= 8)
        _mm256_storeu_ps((void *)to, _mm256_cvtph_ps(_mm_loadu_si128((const void *)halves)));
    widen(to, halves, dtype, count);
}

/* As overflows(), for eight values: -1 for each that does. */
AVX2 static inline __m256i eight_overflow_f16(const any_u32 *from) {
    __m256i offset = _mm256_set1_epi32((int32_t)(0x80000000U - F32_INFINITY));
    __m256i bound = _mm256_add_epi32(offset, _mm256_set1_epi32((int32_t)F16_OVERFLOW - 1));
    __m256i magnitude =
        _mm256_and_si256(_mm256_loadu_si256((const void *)from), _mm256_set1_epi32(0x7FFFFFFF));
    return _mm256_cmpgt_epi32(_mm256_add_epi32(magnitude, offset), bound);
}

AVX2 static inline __m128i eight_to_f16(const any_u32 *from) {
    return _mm256_cvtps_ph(_mm256_loadu_ps((const void *)from), _MM_FROUND_TO_NEAREST_INT);
}

/* As to_bf16(), for sixteen values. With their upper and lower halves apart, each instruction
 * serves twice as many as in the compiler's code. `*lost` has eight counts. */
AVX2 static inline __m256i sixteen_to_bf16(const any_u32 *from, __m256i *lost) {
    __m256i lowers_first = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    __m256i first = _mm256_shuffle_epi8(_mm256_loadu_si256((const void *)from), lowers_first);
    __m256i next = _mm256_shuffle_epi8(_mm256_loadu_si256((const void *)(from + 8)), lowers_first);
    __m256i lower = _mm256_unpacklo_epi64(first, next);
    __m256i upper = _mm256_unpackhi_epi64(first, next);
    __m256i one = _mm256_set1_epi16(1);
    /* An average adds 1, and keeps the bit that the sum carries out. */
    __m256i bias = (upper & one) | _mm256_set1_epi16(0x7FFE);
    __m256i carry = _mm256_srli_epi16(_mm256_avg_epu16(lower, bias), 15);
    __m256i magnitude = upper & _mm256_set1_epi16(0x7FFF);
    __m256i is_largest = _mm256_cmpeq_epi16(magnitude, _mm256_set1_epi16(BF16_OVERFLOW >> 16));
    *lost = _mm256_add_epi32(*lost, _mm256_madd_epi16(is_largest & carry, one));
    __m256i is_nan = _mm256_cmpgt_epi16(magnitude | _mm256_min_epu16(lower, one),
                                        _mm256_set1_epi16(F32_INFINITY >> 16));
    __m256i codes = _mm256_blendv_epi8(_mm256_add_epi16(upper, carry),
                                       _mm256_set1_epi16(F32_NAN >> 16), is_nan);
    return _mm256_permute4x64_epi64(codes, _MM_SHUFFLE(3, 1, 2, 0));
}

AVX2 static size_t narrow_avx2(void *to, tl_dtype dtype, const any_u32 *from, size_t count) {
    any_u16 *halves = to;
    __m256i lost = _mm256_setzero_si256();
    for (; dtype == TL_DTYPE_F16 && count >= 16; halves += 16, from += 16, count -= 16) {
        lost = _mm256_sub_epi32(
            lost, _mm256_add_epi32(eight_overflow_f16(from), eight_overflow_f16(from + 8)));
        _mm256_storeu_si256((void *)halves,
                            _mm256_set_m128i(eight_to_f16(from + 8), eight_to_f16(from)));
    }
    for (; dtype == TL_DTYPE_BF16 && count >= 16; halves += 16, from += 16, count -= 16)
        _mm256_storeu_si256((void *)halves, sixteen_to_bf16(from, &lost));
    uint32_t lanes[8];
    _mm256_storeu_si256((void *)lanes, lost);
    size_t total = narrow(halves, dtype, from, count);
    for (size_t i = 0; i < TL_COUNT_OF(lanes); i++)
        total += lanes[i];
    return total;
}
#endif

static size_t cast(kernels kernels, unsigned char *to, tl_dtype to_dtype, const unsigned char *from,
                   tl_dtype from_dtype, size_t count) {
    if (to_dtype == TL_DTYPE_F32 && from_dtype == TL_DTYPE_F64)
        return narrow_to_f32((any_u32 *)to, (const any_f64 *)from, count);
    if (to_dtype == TL_DTYPE_F32) {
        kernels.widen((any_u32 *)to, from, from_dtype, count);
        return 0;
    }
    if (from_dtype == TL_DTYPE_F32)
        return kernels.narrow(to, to_dtype, (const any_u32 *)from, count);
    size_t lost = 0;
    _Alignas(64) uint32_t singles[1024];
    for (size_t done = 0; done < count; done += TL_COUNT_OF(singles)) {
        size_t some = tl_min(count - done, TL_COUNT_OF(singles));
        kernels.widen(singles, from + done * tl_dtype_bits(from_dtype) / 8, from_dtype, some);
        lost += kernels.narrow(to + done * tl_dtype_bits(to_dtype) / 8, to_dtype, singles, some);
    }
    return lost;
}

size_t tl_cast_portable(void *to, tl_dtype to_dtype, const void *from, tl_dtype from_dtype,
                        size_t count) {
    return cast((kernels){widen_baseline, narrow_baseline}, to, to_dtype, from, from_dtype, count);
}

size_t tl_cast(void *to, tl_dtype to_dtype, const void *from, tl_dtype from_dtype, size_t count) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return cast((kernels){widen_avx2, narrow_avx2}, to, to_dtype, from, from_dtype, count);
#endif
    return tl_cast_portable(to, to_dtype, from, from_dtype, count);
}
