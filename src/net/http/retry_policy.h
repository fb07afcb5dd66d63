/* What a response, or the lack of one, means for a transfer. */
#ifndef TL_NET_HTTP_RETRY_POLICY_H
#define TL_NET_HTTP_RETRY_POLICY_H

#include "net/http/transfer.h"

/* The most that is counted through, to learn the size of a file whose server does not tell it. */
#define TL_MOST_UNSIZED (256 * (uint64_t)1024 * 1024)

/* Once the headers are there: sets the attempt's reaction. For TL_ACTION_ACCEPT, the response's
 * range is set and has the next byte that is wanted; a first response also describes the object. */
void tl_classify_response(tl_transfer *transfer);

/* The same for a request that libcurl has failed. */
void tl_classify_curl_error(tl_transfer *transfer, unsigned result);

/* Sets the reaction, and what a failure is to say. */
void tl_set_action(tl_attempt *attempt, tl_action action, tl_status status, const char *problem);

/* Fills in the fetch's status and error. */
void tl_explain_failure(const tl_transfer *transfer);

#endif
