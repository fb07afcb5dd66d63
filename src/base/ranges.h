/* A set of byte ranges, of which no two overlap. */
#ifndef TL_BASE_RANGES_H
#define TL_BASE_RANGES_H

#include <stdint.h>

/* It starts zeroed. */
typedef struct tl_ranges {
    void *tree;
} tl_ranges;

/* Adds [begin, end). Returns 0, -EEXIST if it overlaps a range of the set, or -ENOMEM. */
int tl_ranges_add(tl_ranges *ranges, uint64_t begin, uint64_t end);

void tl_ranges_clear(tl_ranges *ranges);

#endif
