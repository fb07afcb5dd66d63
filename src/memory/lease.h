/* Leases on the pages that neighbouring tensors share inside one buffer. */
#ifndef TL_MEMORY_LEASE_H
#define TL_MEMORY_LEASE_H

#include "memory/buffer.h"

/* A reference to a buffer that gives its own pages back when it ends. */
typedef struct tl_lease {
    tl_buffer *buffer;
    uint32_t first_edge;
    uint32_t last_edge;
} tl_lease;

/* Prepares a new buffer to be let out in `count` leases. Returns false when memory runs out. */
bool tl_buffer_divide(tl_buffer *buffer, size_t count);

/* Leases on a divided buffer must not be empty, and must all be taken in ascending order before
 * any ends. On any other buffer, a lease is a plain reference. */
tl_lease tl_lease_take(tl_buffer *buffer, size_t offset, size_t size);

/* `data` and `size` are what the lease was taken for. */
void tl_lease_end(tl_lease lease, unsigned char *data, size_t size);

/* Says that a divided buffer is completely filled. */
void tl_buffer_mark_filled(tl_buffer *buffer);

#endif
