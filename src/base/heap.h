/* Heap memory for bookkeeping. All of it is released with free(). */
#ifndef TL_BASE_HEAP_H
#define TL_BASE_HEAP_H

#include <stdlib.h>

#include "base/arithmetic.h"

#define TL_HUGE_PAGE (2 * TL_MIB)

/* These return NULL on overflow or when memory runs out, and never for a count of zero. */
void *tl_allocate(size_t count, size_t item_size);
void *tl_allocate_zeroed(size_t count, size_t item_size);

/* Returns the array with at least twice the room, or NULL with the array left as it was. */
void *tl_grow(void *items, size_t *capacity, size_t item_size);

/* Returns first + second + third as a new C string, or NULL. */
char *tl_concatenate(const char *first, const char *second, const char *third);

/* Returns what printf would print as a new C string, or NULL. */
char *tl_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
