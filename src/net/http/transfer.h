/* One fetch on its way, through as many requests as it takes: redirects, retries, and the rest of a
 * range that came in part. */
#ifndef TL_NET_HTTP_TRANSFER_H
#define TL_NET_HTTP_TRANSFER_H

#include "net/http/retry_policy.h"
#include "net/rdma/client.h"

typedef enum tl_transfer_state {
    TL_TRANSFER_IDLE,
    TL_TRANSFER_WAITING, /* For its turn, and for `due_at`. */
    TL_TRANSFER_ACTIVE,
    TL_TRANSFER_DONE,
} tl_transfer_state;

typedef struct tl_transfer {
    tl_curl_multi *multi;
    tl_rdma_client *rdma_client;
    size_t number; /* Of its buffer in the RDMA client. */
    tl_http_request request;
    tl_attempt attempt;

    tl_transfer_state state;
    tl_fetch *fetch;
    const struct iovec *vector; /* Where the fetch's next byte goes. */
    size_t filled;
    uint64_t submitted_at;
    uint64_t due_at;
    uint64_t failed_at;
    unsigned failures;
    unsigned failures_in_a_row; /* With no progress on the endpoint in between. */
    unsigned partial_failures;  /* Failures that brought some bytes. */
    unsigned wrong_lengths;     /* Bodies of another length than was announced. */
    bool has_new_failure;       /* For the session to clear. */
} tl_transfer;

void tl_transfer_assign(tl_transfer *transfer, tl_fetch *fetch);

/* Whether it holds a paused response that goes on to this fetch's bytes. */
bool tl_transfer_can_resume(const tl_transfer *transfer, const tl_fetch *fetch);

void tl_transfer_start(tl_transfer *transfer);

/* Takes what libcurl says of the request. */
void tl_transfer_end_request(tl_transfer *transfer, unsigned result);

/* Ends a request that has stalled, and a fetch that is cancelled. */
void tl_transfer_check_progress(tl_transfer *transfer, uint64_t now);

/* Takes the handle back from libcurl, which closes a connection that is in the middle of a body. */
void tl_transfer_detach(tl_transfer *transfer);

#endif
