/* Buffers, and leases on the pages that neighbouring tensors share inside one. */
#ifndef TL_MEMORY_BUFFER_H
#define TL_MEMORY_BUFFER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <tensorlift/rdma.h>

#include "memory/gpu.h"
#include "os/file.h"

struct tl_buffer {
    atomic_size_t references;
    unsigned char *data;
    size_t size;
    bool is_ours; /* Mapped by us, and unmapped with the last reference. */
    /* A mapping whose leases come and go in any order. They give back only their inner pages. */
    atomic_bool is_common;
    /* For each page on which a lease begins or ends, how many living leases do. */
    atomic_uint *edges;
    uint32_t edge_count;
    size_t last_edge_page;

    const tl_gpu *gpu;                     /* NULL on the host. */
    bool was_refused;                      /* By cuFile. */
    struct tl_registration *registrations; /* With RDMA devices. They end with the handle. */
    /* What there is to undo at the end, in this order. */
    bool is_registered; /* With cuFile. */
    const tl_gpu *pinned_by;
    void *allocation; /* Ours, on the GPU. */
    void (*release)(void *owner);
    void *owner;
};

/* Below this size, a buffer is not worth a mapping of its own. */
#define TL_SMALL_BUFFER (64 * (size_t)1024)

tl_status tl_buffer_allocate_host(size_t size, tl_buffer **buffer, tl_error *error);
tl_status tl_buffer_wrap_host(void *data, size_t size, tl_buffer **buffer, tl_error *error);

/* As tl_buffer_allocate_host(), but one that is too small for a huge page comes from the heap,
 * whose pages are often there already. That one is neither zeroed nor more aligned than is asked,
 * and its leases give nothing back until the last. */
tl_status tl_buffer_create(size_t size, size_t alignment, tl_buffer **buffer, tl_error *error);

/* The same on a GPU. It is not zeroed, and its leases give nothing back until the last. */
tl_status tl_buffer_create_on(const tl_gpu *gpu, size_t size, size_t alignment, tl_buffer **buffer,
                              tl_error *error);

/* For the last reference: undoes what ties the buffer to a driver or an owner. */
void tl_buffer_detach(tl_buffer *buffer);

tl_status tl_copy_to_host(const tl_gpu *gpu, void *to, const void *from, size_t size,
                          void *cuda_stream, tl_error *error);

/* Maps part of a file, copy-on-write, without reading it. `offset` is a multiple of the page size.
 * `is_sparse` says that only parts of it will be populated, so that readahead would be wasted. */
tl_status tl_buffer_map(const tl_file *file, uint64_t offset, size_t size, bool is_sparse,
                        tl_buffer **buffer, tl_error *error);

/* For references other than the handle. */
tl_buffer *tl_buffer_retain(tl_buffer *buffer);
void tl_buffer_unref(tl_buffer *buffer);

/* As tl_buffer_register_rdma(), but it fails as tl_region_add() does. */
const char *tl_buffer_add_region(tl_buffer *buffer, struct ibv_pd *domain, unsigned access,
                                 tl_rdma_keys *keys);
void tl_buffer_drop_regions(tl_buffer *buffer);

/* Faults a range in with one call, before it is written. In small pages that is half as fast
 * again as a fault for each page. It is only a hint. */
void tl_prefault(void *start, size_t size);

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
