/* The client's side of RDMA: one thread's queue pair, and the buffers that the server fills.
 *
 * A buffer whose request did not end in a response may still be written to. So any trouble disables
 * the whole client, and its memory is freed only after its pair is destroyed. */
#ifndef TL_NET_RDMA_CLIENT_H
#define TL_NET_RDMA_CLIENT_H

#include "driver/rdma.h"
#include "memory/buffer.h"
#include "net/rdma/protocol.h"

#define TL_RDMA_BUFFER_SIZE (2 * TL_MIB)

enum {
    TL_MOST_RDMA_BUFFERS = 32
};

typedef enum tl_rdma_client_state {
    TL_RDMA_CLIENT_UNTRIED,
    TL_RDMA_CLIENT_PAIRING,
    TL_RDMA_CLIENT_READY,
    TL_RDMA_CLIENT_STALE, /* The server has dropped the pair with its idle connections. */
    TL_RDMA_CLIENT_DISABLED,
} tl_rdma_client_state;

/* It starts zeroed. */
typedef struct tl_rdma_client {
    tl_rdma_client_state state;
    const char *refusal; /* Why it is disabled. */
    bool has_received;
    tl_rdma_device *device;
    tl_pair *pair;
    uint64_t pair_id; /* Of the pair, on the server. */
    tl_buffer *buffers[TL_MOST_RDMA_BUFFERS];
} tl_rdma_client;

/* `status` is what the server said of RDMA. The line offers a pair, unless that disables RDMA. */
tl_header_text tl_rdma_client_offer(tl_rdma_client *client, const char *status);
void tl_rdma_client_accept(tl_rdma_client *client, const char *pair, const char *status);

/* The line names a buffer, unless that disables RDMA. */
tl_header_text tl_rdma_client_name_buffer(tl_rdma_client *client, size_t number);

/* Takes the response to a request that named a buffer. */
void tl_rdma_client_finish_write(tl_rdma_client *client, bool is_written, const char *status);

void tl_rdma_client_disable(tl_rdma_client *client, const char *refusal);

/* Leaves it zeroed. */
void tl_rdma_client_close(tl_rdma_client *client);

#endif
