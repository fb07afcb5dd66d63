/* libibverbs. Much of its API is inline, so this needs the real header, unlike the other drivers.
 */
#ifndef TL_DRIVER_VERBS_H
#define TL_DRIVER_VERBS_H

#include <infiniband/verbs.h>

#include "driver/library.h"
#include "driver/rdma.h"

/* dlsym finds the default version of each symbol, which is the one that the header declares. */
#define TL_VERBS_FUNCTIONS(X)                                                                      \
    X(struct ibv_device **, list_devices, ibv_get_device_list, int *)                              \
    X(void, free_devices, ibv_free_device_list, struct ibv_device **)                              \
    X(struct ibv_context *, open_device, ibv_open_device, struct ibv_device *)                     \
    X(int, close_device, ibv_close_device, struct ibv_context *)                                   \
    X(int, ask_port, ibv_query_port, struct ibv_context *, uint8_t,                                \
      struct _compat_ibv_port_attr *)                                                              \
    X(int, ask_gid, _ibv_query_gid_ex, struct ibv_context *, uint32_t, uint32_t,                   \
      struct ibv_gid_entry *, uint32_t, size_t)                                                    \
    X(struct ibv_pd *, create_domain, ibv_alloc_pd, struct ibv_context *)                          \
    X(int, destroy_domain, ibv_dealloc_pd, struct ibv_pd *)                                        \
    X(struct ibv_mr *, add_memory, ibv_reg_mr, struct ibv_pd *, void *, size_t, int)               \
    X(int, drop_memory, ibv_dereg_mr, struct ibv_mr *)                                             \
    X(struct ibv_comp_channel *, create_channel, ibv_create_comp_channel, struct ibv_context *)    \
    X(int, destroy_channel, ibv_destroy_comp_channel, struct ibv_comp_channel *)                   \
    X(struct ibv_cq *, create_queue, ibv_create_cq, struct ibv_context *, int, void *,             \
      struct ibv_comp_channel *, int)                                                              \
    X(int, destroy_queue, ibv_destroy_cq, struct ibv_cq *)                                         \
    X(int, take_event, ibv_get_cq_event, struct ibv_comp_channel *, struct ibv_cq **, void **)     \
    X(void, acknowledge_events, ibv_ack_cq_events, struct ibv_cq *, unsigned)                      \
    X(struct ibv_qp *, create_pair, ibv_create_qp, struct ibv_pd *, struct ibv_qp_init_attr *)     \
    X(int, modify_pair, ibv_modify_qp, struct ibv_qp *, struct ibv_qp_attr *, int)                 \
    X(int, destroy_pair, ibv_destroy_qp, struct ibv_qp *)

typedef struct tl_verbs {
    TL_VERBS_FUNCTIONS(TL_DECLARE_FUNCTION)
} tl_verbs;

struct tl_rdma_device {
    const tl_verbs *verbs;
    struct ibv_context *context;
    struct ibv_pd *domain;
    uint8_t port_number;
    struct ibv_port_attr port;
    struct ibv_gid_entry gid;
};

#endif
