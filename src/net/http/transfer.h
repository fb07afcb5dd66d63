/* One fetch on its way, through as many requests as it takes: redirects, retries, and the rest of a
 * range that came in part. request.c makes the requests, and transfer.c hears the responses. */
#ifndef TL_NET_HTTP_TRANSFER_H
#define TL_NET_HTTP_TRANSFER_H

#include "net/object.h"
#include "net/rdma/client.h"

typedef enum tl_transfer_state {
    TL_TRANSFER_IDLE,
    TL_TRANSFER_WAITING, /* For its turn, and for `due_at`. */
    TL_TRANSFER_ACTIVE,
    TL_TRANSFER_DONE,
} tl_transfer_state;

typedef enum tl_action {
    TL_ACTION_UNDECIDED,
    TL_ACTION_ACCEPT,
    TL_ACTION_REDIRECT,
    TL_ACTION_RETRY,
    TL_ACTION_FAIL,
} tl_action;

/* One request and its response. */
typedef struct tl_attempt {
    tl_object *object; /* NULL while libcurl does not have the handle. */
    uint64_t first;    /* What was asked for. */
    uint64_t end;
    bool offers_pair;
    bool names_buffer;
    tl_response response;
    tl_action action;
    tl_status status; /* These two say what is wrong, if the status code does not. */
    const char *problem;
    uint64_t position; /* In the object, of the body's next byte. */
    uint64_t progressed_at;
    uint64_t progress_position;
    size_t done_before; /* Of the fetch. */
    size_t ignored;
} tl_attempt;

typedef struct tl_transfer {
    const tl_curl *curl;
    tl_curl_multi *multi;
    tl_rdma_client *rdma_client;
    size_t number; /* Of its place in the RDMA client. */
    tl_curl_easy *easy;
    tl_curl_list *headers;
    char message[TL_CURL_ERROR_SIZE];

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

    tl_redirect *cached_redirect; /* The object's, when the current chain of requests began. */
    tl_redirect *redirect;        /* Our own. NULL at the start of a chain. */
    unsigned redirects;
    bool bypasses_cache;
    tl_attempt attempt;
} tl_transfer;

/* For the session. */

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

/* Between the two files. */

/* NULL stands for the object's own URL. */
static inline const tl_redirect *tl_transfer_redirect(const tl_transfer *transfer) {
    if (transfer->redirect)
        return transfer->redirect;
    return transfer->bypasses_cache ? NULL : transfer->cached_redirect;
}

/* Sets the handle up for the attempt. Returns false when memory runs out. */
bool tl_prepare_request(tl_transfer *transfer, const char *extra_header);

/* Takes the response's Location as the next URL. Returns why it cannot, or NULL. */
const char *tl_follow_redirect(tl_transfer *transfer);

/* Lets later requests go straight to where this one was answered. */
void tl_cache_redirect(tl_transfer *transfer);

size_t tl_transfer_on_header(char *bytes, size_t one, size_t size, void *transfer);
size_t tl_transfer_on_body(char *bytes, size_t one, size_t size, void *transfer);

#endif
