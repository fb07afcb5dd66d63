/* What a response, or the lack of one, means for a transfer. */
#ifndef TL_NET_HTTP_RETRY_POLICY_H
#define TL_NET_HTTP_RETRY_POLICY_H

#include "net/http/request.h"

typedef enum tl_action {
    TL_ACTION_UNDECIDED,
    TL_ACTION_ACCEPT,
    TL_ACTION_REDIRECT,
    TL_ACTION_REPEAT, /* At once, and as no failure. */
    TL_ACTION_RETRY,
    TL_ACTION_FAIL,
} tl_action;

/* One request and its response. */
typedef struct tl_attempt {
    tl_object *object; /* NULL while libcurl does not have the handle. */
    uint64_t first;    /* What was asked for. */
    uint64_t end;
    bool is_head;
    bool offers_pair;
    bool names_buffer;
    tl_response response;
    tl_action action;
    tl_status status; /* These two say what is wrong, if the status code does not. */
    const char *problem;
    uint64_t position; /* In the object, of the body's next byte. */
    uint64_t progressed_at;
    uint64_t progress_position;
    size_t done_before; /* Of the GET. */
    size_t ignored;
} tl_attempt;

/* Once the headers are there: sets the attempt's action. For TL_ACTION_ACCEPT, the response's
 * range is set and has the next byte that is wanted; a first response also describes the object. */
void tl_classify_response(tl_attempt *attempt, const tl_http_request *request, tl_get *get);

/* The same for a request that libcurl has failed. */
void tl_classify_curl_error(tl_attempt *attempt, const tl_http_request *request, unsigned result);

/* Sets the action, and what a failure is to say. */
void tl_set_action(tl_attempt *attempt, tl_action action, tl_status status, const char *problem);

/* Sets the action for a response that is neither a success nor a redirect to follow. */
void tl_classify_refusal(tl_attempt *attempt);

/* Fills in the error for an attempt that has failed, and returns its status. */
tl_status tl_explain_failure(const tl_attempt *attempt, const tl_http_request *request,
                             tl_error *error);

#endif
