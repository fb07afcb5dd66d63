/* Registering buffers with an RDMA device, for a program that has queue pairs of its own. */
#ifndef TENSORLIFT_RDMA_H
#define TENSORLIFT_RDMA_H

#include <stdint.h>

#include <tensorlift/buffer.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_pd;

/* Flags. The device may always read, as it does for the source of a send or a write. */
typedef enum tl_rdma_access {
    TL_RDMA_LOCAL_READ = 0,
    TL_RDMA_LOCAL_WRITE = 1,
    TL_RDMA_REMOTE_WRITE = 2, /* It implies the local one. */
    TL_RDMA_REMOTE_READ = 4,
} tl_rdma_access;

/* A region's lkey and rkey. Its addresses are those of tl_buffer_data(). It will not grow. */
typedef struct tl_rdma_keys {
    uint32_t local;
    uint32_t remote;
} tl_rdma_keys;

/* Registers a whole buffer, on the host or a GPU, with a protection domain of libibverbs. Asking
 * again with the same domain and access gives the same keys. No other thread may be registering the
 * buffer. After a failure, it works as before.
 *
 * tl_buffer_release() ends all its registrations, even if tensors keep the memory. The domain must
 * live until then, and no transfer may be in flight then. */
tl_status tl_buffer_register_rdma(tl_buffer *buffer, struct ibv_pd *domain, unsigned access,
                                  tl_rdma_keys *keys, tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
