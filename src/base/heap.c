#include "base/heap.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

void *tl_allocate(size_t count, size_t item_size) {
    uint64_t size = 0;
    if (!tl_multiply(count, item_size, &size) || size > PTRDIFF_MAX)
        return NULL;
    if (size < TL_HUGE_PAGE / 2)
        return malloc(tl_max(size, 1));

    /* Faulting a large header's tables in small pages takes longer than parsing it. */
    size = tl_round_up(size, TL_HUGE_PAGE);
    void *memory = aligned_alloc(TL_HUGE_PAGE, size);
    if (memory)
        madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

void *tl_allocate_zeroed(size_t count, size_t item_size) {
    void *memory = tl_allocate(count, item_size);
    return memory ? memset(memory, 0, count * item_size) : NULL;
}

void *tl_grow(void *items, size_t *capacity, size_t item_size) {
    size_t larger = tl_max(*capacity * 2, 16);
    void *grown = tl_allocate(larger, item_size);
    if (!grown)
        return NULL;
    if (items)
        memcpy(grown, items, *capacity * item_size);
    free(items);
    *capacity = larger;
    return grown;
}

char *tl_concatenate(const char *first, const char *second, const char *third) {
    char *joined = tl_allocate(strlen(first) + strlen(second) + strlen(third) + 1, 1);
    if (joined)
        stpcpy(stpcpy(stpcpy(joined, first), second), third);
    return joined;
}

char *tl_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = size < 0 ? NULL : tl_allocate((size_t)size + 1, 1);
    va_start(arguments, format);
    if (text)
        vsnprintf(text, (size_t)size + 1, format, arguments);
    va_end(arguments);
    return text;
}
