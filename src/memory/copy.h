/* Copying into memory that is far larger than the CPU's caches. */
#ifndef TL_MEMORY_COPY_H
#define TL_MEMORY_COPY_H

#include <stddef.h>

/* As memmove(). An ordinary store first reads the line that it replaces, which is a third of a
 * copy's traffic. Non-temporal stores do not, and leave nothing in the cache. */
void tl_copy_non_temporal(unsigned char *to, const unsigned char *from, size_t size);

#endif
