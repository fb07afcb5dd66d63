/* One GET on its way, through as many requests as it takes: redirects, retries, and the rest of a
 * range that came in part. */
#ifndef TL_NET_HTTP_TRANSFER_H
#define TL_NET_HTTP_TRANSFER_H

#include "net/http/backoff.h"
#include "net/rdma/client.h"

typedef enum tl_transfer_state {
    TL_TRANSFER_IDLE,
    TL_TRANSFER_WAITING, /* For its turn, and for its backoff. */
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
    tl_get *get;
    const struct iovec *vector; /* Where the GET's next byte goes. */
    size_t filled;
    tl_backoff backoff;
    bool has_new_failure; /* For the session to clear. */
} tl_transfer;

void tl_transfer_assign(tl_transfer *transfer, tl_get *get);

/* Whether it holds a paused response that goes on to this GET's bytes. */
bool tl_transfer_can_resume(const tl_transfer *transfer, const tl_get *get);

void tl_transfer_start(tl_transfer *transfer);

/* Takes what libcurl says of the request. */
void tl_transfer_end_request(tl_transfer *transfer, unsigned result);

/* Ends a request that has stalled, and a GET that is cancelled. */
void tl_transfer_check_progress(tl_transfer *transfer, uint64_t now);

/* Takes the handle back from libcurl, which closes a connection that is in the middle of a body. */
void tl_transfer_detach(tl_transfer *transfer);

#endif
