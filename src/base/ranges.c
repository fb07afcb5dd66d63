#include "base/ranges.h"

#include <errno.h>
#include <search.h>

#include "base/heap.h"

typedef struct range {
    uint64_t begin;
    uint64_t end;
} range;

/* Ranges that overlap count as equal. */
static int compare(const void *left, const void *right) {
    const range *a = left;
    const range *b = right;
    return (a->begin >= b->end) - (a->end <= b->begin);
}

static range *find(const tl_ranges *ranges, range wanted) {
    range **node = tfind(&wanted, &ranges->tree, compare);
    return node ? *node : NULL;
}

int tl_ranges_add(tl_ranges *ranges, uint64_t begin, uint64_t end) {
    if (begin == end)
        return 0;
    if (find(ranges, (range){begin, end}))
        return -EEXIST;
    /* Ranges mostly come in order, and then take no memory. */
    range *before = begin > 0 ? find(ranges, (range){begin - 1, begin}) : NULL;
    if (before) {
        before->end = end;
        return 0;
    }
    range *added = tl_allocate(1, sizeof *added);
    if (added)
        *added = (range){begin, end};
    if (added && tsearch(added, &ranges->tree, compare))
        return 0;
    free(added);
    return -ENOMEM;
}

void tl_ranges_clear(tl_ranges *ranges) {
    tdestroy(ranges->tree, free);
    ranges->tree = NULL;
}
