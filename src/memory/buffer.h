/* Buffers, and those of the host's memory. */
#ifndef TL_MEMORY_BUFFER_H
#define TL_MEMORY_BUFFER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <tensorlift/buffer.h>

#include "memory/gpu.h"
#include "os/context.h"
#include "os/file.h"

struct tl_buffer {
    tl_resource resource; /* For one that is staging. It is first, so that it is its buffer. */
    atomic_size_t references;
    unsigned char *data;
    size_t size;
    bool is_ours;        /* Mapped by us, and unmapped with the last reference. */
    tl_context *context; /* If set, it gets the pages instead. */
    bool is_resident;    /* Its pages have been faulted in. */
    /* A mapping whose leases come and go in any order. They give back only their inner pages. */
    atomic_bool is_common;
    /* For each page on which a lease begins or ends, how many living leases do. */
    atomic_uint *edges;
    uint32_t edge_count;
    size_t last_edge_page;

    const tl_gpu *gpu;                     /* NULL on the host. */
    bool was_refused;                      /* By cuFile. */
    struct tl_registration *registrations; /* With RDMA devices. They end with the handle. */
    void (*drop_regions)(tl_buffer *buffer);
    bool is_registered; /* With cuFile. */
    const tl_gpu *pinned_by;
    void *allocation; /* Ours, on the GPU. */
    /* For the last reference, in this order. The first undoes the three above. */
    void (*detach)(tl_buffer *buffer);
    void (*release)(void *owner);
    void *owner;
};

tl_status tl_buffer_allocate_host(size_t size, tl_buffer **buffer, tl_error *error);
tl_status tl_buffer_wrap_host(void *data, size_t size, tl_buffer **buffer, tl_error *error);

/* As tl_buffer_allocate_host(), but one that is too small for a huge page comes from the heap,
 * whose pages are often there already. That one is neither zeroed nor more aligned than is asked,
 * and its leases give nothing back until the last. */
tl_status tl_buffer_create(size_t size, size_t alignment, tl_buffer **buffer, tl_error *error);

/* Below this size, the heap serves as well. */
#define TL_WORTH_RECYCLING ((size_t)1 << 20)

/* As tl_buffer_create(), but a large one takes its pages from the context and gives them back
 * there. It must not be divided. The context may be NULL. */
tl_status tl_buffer_recycle(tl_context *context, size_t size, size_t alignment, tl_buffer **buffer,
                            tl_error *error);

/* Maps part of a file, copy-on-write, without reading it. `offset` is a multiple of the page size.
 * `is_sparse` says that only parts of it will be populated, so that readahead would be wasted. */
tl_status tl_buffer_map(const tl_file *file, uint64_t offset, size_t size, bool is_sparse,
                        tl_buffer **buffer, tl_error *error);

/* For references other than the handle. */
tl_buffer *tl_buffer_retain(tl_buffer *buffer);
void tl_buffer_unref(tl_buffer *buffer);

/* Faults a range in with one call, before it is written. In small pages that is half as fast
 * again as a fault for each page. It is only a hint. */
void tl_prefault(void *start, size_t size);

/* Whether a large range seems to be faulted in already. It asks about one page. */
bool tl_seems_resident(void *start, size_t size);

#endif
