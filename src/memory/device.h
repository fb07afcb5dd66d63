/* Buffers on a GPU, and the host's as GPUs and cuFile see them. */
#ifndef TL_MEMORY_DEVICE_H
#define TL_MEMORY_DEVICE_H

#include "memory/buffer.h"

/* It is not zeroed, and its leases give nothing back until the last. */
tl_status tl_buffer_create_on(const tl_gpu *gpu, size_t size, size_t alignment, tl_buffer **buffer,
                              tl_error *error);

/* On the host, near the GPU, and pinned if the driver agrees. */
tl_status tl_buffer_create_pinned(const tl_gpu *gpu, size_t size, tl_buffer **buffer,
                                  tl_error *error);

tl_status tl_copy_to_host(const tl_gpu *gpu, void *to, const void *from, size_t size,
                          void *cuda_stream, tl_error *error);

#endif
