/* A reliable queue pair with one write in flight. */
#include "driver/rdma.h"

#ifdef TL_HAVE_VERBS

#include <poll.h>
#include <stdio.h>

#include "base/heap.h"
#include "driver/verbs.h"
#include "os/system.h"

enum {
    ACK_TIMEOUT = 16, /* 4.096 µs times two to this power: 0.27 s. */
    RETRIES = 6,      /* Soft-RoCE takes 7 as for ever. */
    DEADLINE_MS = 10000,
    HOP_LIMIT = 64,
    NUMBER_MASK = 0xFFFFFF, /* Pairs and packets are numbered in 24 bits. */
};

struct tl_pair {
    const tl_rdma_device *device;
    bool writes;
    uint32_t first_packet;
    struct ibv_comp_channel *channel; /* Only for one that writes. */
    struct ibv_cq *queue;
    struct ibv_qp *handle;
};

static bool create_queues(tl_pair *pair) {
    const tl_rdma_device *device = pair->device;
    if (pair->writes && !(pair->channel = device->verbs->create_channel(device->context)))
        return false;
    pair->queue = device->verbs->create_queue(device->context, 2, NULL, pair->channel, 0);
    struct ibv_qp_init_attr shape = {
        .send_cq = pair->queue,
        .recv_cq = pair->queue,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1};
    pair->handle = pair->queue ? device->verbs->create_pair(device->domain, &shape) : NULL;
    struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT,
                                .port_num = device->port_number,
                                .qp_access_flags = pair->writes ? 0 : IBV_ACCESS_REMOTE_WRITE};
    int fields = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    return pair->handle && device->verbs->modify_pair(pair->handle, &state, fields) == 0;
}

const char *tl_pair_create(const tl_rdma_device *device, bool writes, tl_pair **result,
                           tl_pair_address *ours) {
    tl_pair *pair = tl_allocate(1, sizeof *pair);
    if (!pair)
        return "out of memory";
    /* A late packet for an earlier pair of the same number must not fit into this one's. */
    *pair = (tl_pair){device, writes, .first_packet = tl_sys_now() & NUMBER_MASK};
    if (!create_queues(pair)) {
        tl_pair_destroy(pair);
        return "the verbs device refuses a queue pair; ulimit -l may be too low";
    }
    int used = snprintf(ours->text, sizeof ours->text, "%04x %06x %06x %x ", device->port.lid,
                        pair->handle->qp_num, pair->first_packet, device->port.active_mtu);
    for (size_t i = 0; i < sizeof device->gid.gid.raw; i++)
        snprintf(ours->text + used + 2 * i, 3, "%02x", device->gid.gid.raw[i]);
    *result = pair;
    return NULL;
}

/* Takes so many hex digits and then `end`. After a mismatch, the text is NULL. */
static uint32_t take_hex(const char **text, size_t count, const char *end) {
    char digits[9] = "";
    if (!*text || strspn(*text, "0123456789abcdef") < count ||
        strncmp(*text + count, end, strlen(end)) != 0) {
        *text = NULL;
        return 0;
    }
    memcpy(digits, *text, count);
    *text += count + strlen(end);
    return (uint32_t)strtoul(digits, NULL, 16);
}

static bool parse_address(const tl_rdma_device *device, const char *text,
                          struct ibv_qp_attr *path) {
    path->ah_attr.dlid = (uint16_t)take_hex(&text, 4, " ");
    path->dest_qp_num = take_hex(&text, 6, " ");
    path->rq_psn = take_hex(&text, 6, " ");
    path->path_mtu = (enum ibv_mtu)tl_min(take_hex(&text, 1, " "), device->port.active_mtu);
    for (size_t i = 0; i < sizeof path->ah_attr.grh.dgid.raw; i++)
        path->ah_attr.grh.dgid.raw[i] = (uint8_t)take_hex(&text, 2, "");
    return text && path->path_mtu >= IBV_MTU_256;
}

const char *tl_pair_connect(tl_pair *pair, const char *theirs) {
    const tl_rdma_device *device = pair->device;
    /* InfiniBand finds a peer by its LID, and Ethernet by its GID. */
    struct ibv_qp_attr path = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = {.grh = {.sgid_index = (uint8_t)device->gid.gid_index, .hop_limit = HOP_LIMIT},
                    .is_global = device->port.link_layer == IBV_LINK_LAYER_ETHERNET,
                    .port_num = device->port_number}};
    if (!parse_address(device, theirs, &path))
        return "the peer's queue pair is not described as it should be";
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS,
                                  .sq_psn = pair->first_packet,
                                  .timeout = ACK_TIMEOUT,
                                  .retry_cnt = RETRIES};
    int path_fields = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    int sending_fields = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                         IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    if (device->verbs->modify_pair(pair->handle, &path, path_fields) != 0 ||
        (pair->writes && device->verbs->modify_pair(pair->handle, &sending, sending_fields) != 0))
        return "the verbs device has no path to the peer";
    return NULL;
}

/* The queue was armed before the write was posted, so its one completion raises one event. */
static bool await_write(tl_pair *pair) {
    const tl_verbs *verbs = pair->device->verbs;
    struct ibv_cq *queue = NULL;
    void *context = NULL;
    if (poll(&(struct pollfd){.fd = pair->channel->fd, .events = POLLIN}, 1, DEADLINE_MS) != 1 ||
        verbs->take_event(pair->channel, &queue, &context) != 0)
        return false;
    verbs->acknowledge_events(queue, 1);
    struct ibv_wc completion;
    return ibv_poll_cq(queue, 1, &completion) == 1 && completion.status == IBV_WC_SUCCESS;
}

const char *tl_pair_write(tl_pair *pair, const void *bytes, size_t size, uint32_t local_key,
                          uint64_t address, uint32_t remote_key) {
    for (size_t done = 0; done < size;) {
        struct ibv_sge part = {(uintptr_t)bytes + done,
                               (uint32_t)tl_min(size - done, pair->device->port.max_msg_sz),
                               local_key};
        struct ibv_send_wr write = {.sg_list = &part,
                                    .num_sge = 1,
                                    .opcode = IBV_WR_RDMA_WRITE,
                                    .wr.rdma = {address + done, remote_key}};
        struct ibv_send_wr *refused = NULL;
        if (ibv_req_notify_cq(pair->queue, 0) != 0 ||
            ibv_post_send(pair->handle, &write, &refused) != 0 || !await_write(pair))
            return "an RDMA write failed";
        done += part.length;
    }
    return NULL;
}

void tl_pair_destroy(tl_pair *pair) {
    if (!pair)
        return;
    const tl_verbs *verbs = pair->device->verbs;
    if (pair->handle)
        verbs->destroy_pair(pair->handle);
    if (pair->queue)
        verbs->destroy_queue(pair->queue);
    if (pair->channel)
        verbs->destroy_channel(pair->channel);
    free(pair);
}

#endif
