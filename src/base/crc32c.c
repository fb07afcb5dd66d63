/* A CRC is a polynomial over GF(2), here with the coefficient of x^0 in the top bit. */
#include "base/crc32c.h"

#include <stdbool.h>
#include <string.h>

#define POLYNOMIAL 0x82F63B78U
#define ONE 0x80000000U

static uint32_t times_x(uint32_t value) {
    return value >> 1 ^ (POLYNOMIAL & -(value & 1));
}

uint32_t tl_crc32c_multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (; b != 0; b <<= 1, a = times_x(a))
        product ^= a & -(b >> 31);
    return product;
}

uint32_t tl_crc32c_factor(uint64_t size) {
    uint32_t factor = ONE;
    for (uint32_t square = ONE >> 8; size > 0; size >>= 1) {
        if (size & 1)
            factor = tl_crc32c_multiply(factor, square);
        square = tl_crc32c_multiply(square, square);
    }
    return factor;
}

uint32_t tl_crc32c_portable(const void *bytes, size_t size) {
    uint32_t nibbles[16];
    for (uint32_t i = 0; i < 16; i++)
        nibbles[i] = times_x(times_x(times_x(times_x(i))));
    uint32_t state = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        state ^= ((const unsigned char *)bytes)[i];
        state = state >> 4 ^ nibbles[state & 15];
        state = state >> 4 ^ nibbles[state & 15];
    }
    return ~state;
}

#if defined(__x86_64__)
#include <immintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define HAS_HARDWARE __builtin_cpu_supports("sse4.2")
#define ADD_WORD _mm_crc32_u64
#define ADD_BYTE _mm_crc32_u8
typedef uint64_t crc_register;
#elif defined(__aarch64__)
#include <sys/auxv.h>
#ifdef __clang__
#define HARDWARE __attribute__((target("crc")))
#define ADD_WORD __builtin_arm_crc32cd
#define ADD_BYTE __builtin_arm_crc32cb
#else
#define HARDWARE __attribute__((target("+crc")))
#define ADD_WORD __builtin_aarch64_crc32cx
#define ADD_BYTE __builtin_aarch64_crc32cb
#endif
#define HAS_HARDWARE (getauxval(AT_HWCAP) & HWCAP_CRC32)
typedef uint32_t crc_register;
#endif

#ifdef HARDWARE

/* The instruction takes three cycles and starts every cycle, so three stripes run side by side. */
#define STRIPE ((size_t)8192)
#define STRIPE_FACTOR 0x28461564U /* tl_crc32c_factor(STRIPE) */

static inline uint64_t word_at(const unsigned char *bytes) {
    uint64_t word = 0;
    memcpy(&word, bytes, sizeof word);
    return word;
}

HARDWARE static uint32_t with_hardware(uint32_t state, const unsigned char *bytes, size_t size) {
    crc_register first = state;
    for (; size >= 3 * STRIPE; bytes += 3 * STRIPE, size -= 3 * STRIPE) {
        crc_register second = 0;
        crc_register third = 0;
        for (size_t at = 0; at < STRIPE; at += 8) {
            first = ADD_WORD(first, word_at(bytes + at));
            second = ADD_WORD(second, word_at(bytes + STRIPE + at));
            third = ADD_WORD(third, word_at(bytes + 2 * STRIPE + at));
        }
        second ^= tl_crc32c_multiply((uint32_t)first, STRIPE_FACTOR);
        first = third ^ tl_crc32c_multiply((uint32_t)second, STRIPE_FACTOR);
    }
    for (; size >= 8; bytes += 8, size -= 8)
        first = ADD_WORD(first, word_at(bytes));
    for (; size > 0; bytes++, size--)
        first = ADD_BYTE((uint32_t)first, *bytes);
    return ~(uint32_t)first;
}

#endif

#ifdef __x86_64__

/* Carry-less multiplication folds each 16 bytes onto those that lie a round later, which leaves the
 * CRC as it is. The factors for their halves are x^(8 * ROUND + 31) and x^(8 * ROUND - 33). */
#define ROUND (4 * sizeof(__m512i))
#define LOW_FACTOR 0xDCB17AA4U
#define HIGH_FACTOR 0xB9E02B86U

__attribute__((target("avx512f,vpclmulqdq"))) static uint32_t
with_folding(const unsigned char *bytes, size_t size) {
    __m512i factors = _mm512_broadcast_i32x4(_mm_set_epi64x(HIGH_FACTOR, LOW_FACTOR));
    __m512i sums[4];
    memcpy(sums, bytes, ROUND);
    sums[0] ^= _mm512_maskz_set1_epi32(1, -1);
    for (bytes += ROUND, size -= ROUND; size >= ROUND; bytes += ROUND, size -= ROUND) {
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++)
            sums[i] = _mm512_clmulepi64_epi128(sums[i], factors, 0x00) ^
                      _mm512_clmulepi64_epi128(sums[i], factors, 0x11) ^
                      _mm512_loadu_si512(bytes + i * sizeof *sums);
    }
    return with_hardware(~with_hardware(0, (const unsigned char *)sums, ROUND), bytes, size);
}

#endif

uint32_t tl_crc32c(const void *bytes, size_t size) {
#ifdef __x86_64__
    if (size >= 2 * ROUND && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("vpclmulqdq"))
        return with_folding(bytes, size);
#endif
#ifdef HARDWARE
    if (HAS_HARDWARE)
        return with_hardware(UINT32_MAX, bytes, size);
#endif
    return tl_crc32c_portable(bytes, size);
}
