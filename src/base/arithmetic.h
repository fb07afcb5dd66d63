/* Checked arithmetic for sizes that come from outside, and rounding. */
#ifndef TL_BASE_ARITHMETIC_H
#define TL_BASE_ARITHMETIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(sizeof(size_t) == sizeof(uint64_t), "Tensorlift needs a 64-bit machine");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "Tensorlift needs little-endian order");

#define TL_KIB ((size_t)1 << 10)
#define TL_MIB ((size_t)1 << 20)
#define TL_GIB ((size_t)1 << 30)
#define TL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* These two return false on overflow. */
static inline bool tl_add(uint64_t a, uint64_t b, uint64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool tl_multiply(uint64_t a, uint64_t b, uint64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline uint64_t tl_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t tl_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t tl_clamp(uint64_t value, uint64_t least, uint64_t most) {
    return tl_min(tl_max(value, least), most);
}

/* For qsort. */
static inline int tl_compare(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static inline bool tl_is_power_of_two(uint64_t value) {
    return value != 0 && (value & (value - 1)) == 0;
}

/* `unit` is a power of two. */
static inline uint64_t tl_round_down(uint64_t value, uint64_t unit) {
    return value & ~(unit - 1);
}

static inline uint64_t tl_round_up(uint64_t value, uint64_t unit) {
    return tl_round_down(value + unit - 1, unit);
}

static inline unsigned char *tl_address_down(void *address, size_t unit) {
    return (unsigned char *)address - ((uintptr_t)address & (unit - 1));
}

static inline unsigned char *tl_address_up(void *address, size_t unit) {
    return (unsigned char *)address + (-(uintptr_t)address & (unit - 1));
}

#endif
