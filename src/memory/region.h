/* Buffers as RDMA devices see them. */
#ifndef TL_MEMORY_REGION_H
#define TL_MEMORY_REGION_H

#include <tensorlift/rdma.h>

#include "memory/buffer.h"

/* As tl_buffer_register_rdma(), but it fails as tl_region_add() does. */
const char *tl_buffer_add_region(tl_buffer *buffer, struct ibv_pd *domain, unsigned access,
                                 tl_rdma_keys *keys);
void tl_buffer_drop_regions(tl_buffer *buffer);

#endif
