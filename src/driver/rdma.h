/* RDMA in our own terms: a card, regions of memory, and a reliable pair that writes.
 *
 * A function that returns text returns NULL when it works, and else a static phrase that says why
 * it does not. */
#ifndef TL_DRIVER_RDMA_H
#define TL_DRIVER_RDMA_H

#include <stdbool.h>
#include <stdint.h>

#include <tensorlift/rdma.h>

/* One active port of a device, with a protection domain. Threads may share it. */
typedef struct tl_rdma_device tl_rdma_device;

/* Takes the device that TENSORLIFT_RDMA names, or else the first that has an active port. */
const char *tl_rdma_device_open(tl_rdma_device **device);

/* After its regions and pairs. */
void tl_rdma_device_close(tl_rdma_device *device);
struct ibv_pd *tl_rdma_device_domain(const tl_rdma_device *device);
const char *tl_rdma_device_name(const tl_rdma_device *device);

typedef struct tl_region {
    struct ibv_mr *handle;
    tl_rdma_keys keys;
} tl_region;

/* `dma_buffer`, unless it is negative, is a descriptor for the pages that the range touches. After
 * a failure, errno has the cause. */
const char *tl_region_add(tl_region *region, struct ibv_pd *domain, void *data, size_t size,
                          unsigned access, int dma_buffer);
void tl_region_drop(tl_region *region);

/* One end of a connection. One thread at a time may use it. */
typedef struct tl_pair tl_pair;

/* What the other end must know: "LID QPN PSN MTU GID", each in hex. */
typedef struct tl_pair_address {
    char text[64];
} tl_pair_address;

/* A pair either writes or is written to. None can be read from. */
const char *tl_pair_create(const tl_rdma_device *device, bool writes, tl_pair **pair,
                           tl_pair_address *ours);

/* The text comes from outside, and may go on after a space. */
const char *tl_pair_connect(tl_pair *pair, const char *theirs);

/* Returns when the other end has the bytes. After a failure, destroy the pair before the bytes are
 * reused. */
const char *tl_pair_write(tl_pair *pair, const void *bytes, size_t size, uint32_t local_key,
                          uint64_t address, uint32_t remote_key);
void tl_pair_destroy(tl_pair *pair);

#endif
