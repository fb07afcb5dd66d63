/* When a request that has failed is sent again, and when it is given up. */
#ifndef TL_NET_HTTP_BACKOFF_H
#define TL_NET_HTTP_BACKOFF_H

#include "net/http/retry_policy.h"

/* The failures of one range or one call. It starts zeroed but for `submitted_at`. */
typedef struct tl_backoff {
    uint64_t submitted_at;
    uint64_t due_at;
    uint64_t failed_at;
    unsigned most_tries; /* 0 leaves that to the usual bounds. */
    unsigned failures;
    unsigned failures_in_a_row; /* With no progress on the endpoint in between. */
    unsigned partial_failures;  /* Failures that brought some bytes. */
    unsigned wrong_lengths;     /* Bodies of another length than was announced. */
    unsigned renewals;          /* Of the credentials, in a row. */
    unsigned rate_limits;       /* That were waited for. */
} tl_backoff;

/* For an attempt that has failed or is to be retried. It renews credentials that were refused.
 * Returns TL_OK after setting `due_at`, and otherwise explains the failure. */
tl_status tl_back_off(tl_backoff *backoff, const tl_attempt *attempt,
                      const tl_http_request *request, tl_cancel_check cancel_check,
                      tl_error *error);

#endif
