/* Memory that tensors can be loaded into. Threads may share a buffer. */
#ifndef TENSORLIFT_BUFFER_H
#define TENSORLIFT_BUFFER_H

#include <stddef.h>
#include <stdint.h>

#include <tensorlift/device.h>
#include <tensorlift/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tl_buffer tl_buffer;

/* Allocates zeroed memory. On the host it is page-aligned, and in huge pages where the kernel gives
 * them. */
tl_status tl_buffer_allocate(tl_device device, size_t size, tl_buffer **buffer, tl_error *error);

/* Describes memory that the caller owns, at any alignment; on a GPU, within one allocation or
 * mapped range. The library never frees it. It must stay valid while a load or a stream that names
 * it runs. */
tl_status tl_buffer_wrap(tl_device device, void *data, size_t size, tl_buffer **buffer,
                         tl_error *error);

/* Registers a buffer with cuFile until it is freed, which speeds up one that is used many times.
 * No other thread may be using it. After a failure, it works as before. */
tl_status tl_buffer_register_cufile(tl_buffer *buffer, tl_error *error);

/* Gives up the handle. Allocated memory stays until the tensors loaded into it are freed too. */
void tl_buffer_release(tl_buffer *buffer);

void *tl_buffer_data(const tl_buffer *buffer);
size_t tl_buffer_size(const tl_buffer *buffer);
tl_device tl_buffer_device(const tl_buffer *buffer);

/* The host memory that the process could take now without swapping, page cache included: what the
 * kernel calls available, or a cgroup's limit if that is lower. */
uint64_t tl_available_memory(void);

#ifdef __cplusplus
}
#endif

#endif
