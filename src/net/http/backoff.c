#include "net/http/backoff.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "net/provider/keys.h"

#define FIRST_BACKOFF (TL_SECOND / 10)

enum {
    MOST_PARTIAL_FAILURES = 64,
    MOST_FAILURES = 6, /* In a row; and of lies, in all. */
    MOST_TRIES = 256,  /* However well the endpoint's other requests go. */
    MOST_DOUBLINGS = 4,
    MOST_RENEWALS = 3,
    MOST_RATE_LIMITS = 3,
    LONGEST_RETRY_AFTER = 20,
    LONGEST_RATE_LIMIT = 600,
    THROTTLED_TIMEOUTS = 12, /* A store takes a while to scale up for a prefix. */
};

static bool refuses_credentials(const tl_attempt *attempt) {
    static const char *const codes[] = {"ExpiredToken",         "ExpiredTokenException",
                                        "TokenRefreshRequired", "InvalidToken",
                                        "InvalidAccessKeyId",   "AuthenticationFailed"};
    bool refuses = attempt->response.status == 401;
    for (size_t i = 0; i < TL_COUNT_OF(codes); i++)
        refuses |= strcmp(attempt->response.code, codes[i]) == 0;
    return refuses && attempt->status != TL_ERROR_CANCELLED;
}

static bool may_renew(tl_backoff *backoff, const tl_endpoint *endpoint) {
    backoff->renewals = endpoint->progressed_at > backoff->failed_at ? 1 : backoff->renewals + 1;
    backoff->failed_at = tl_sys_now();
    return backoff->renewals <= MOST_RENEWALS && ++backoff->failures < MOST_TRIES / 2;
}

static tl_status renew(const tl_attempt *attempt, const tl_http_request *request,
                       tl_cancel_check cancel_check, tl_error *error) {
    tl_error cause;
    tl_status status = tl_renew_keys(request->endpoint, request->keys, true, cancel_check, &cause);
    if (status == TL_OK && request->endpoint->keys != request->keys)
        return TL_OK;
    if (status == TL_ERROR_CANCELLED)
        return tl_fail_as(error, &cause);
    tl_status refusal = tl_explain_failure(attempt, request, error);
    tl_error_append(error, "; %s",
                    status == TL_OK ? "no newer credentials are to be had" : cause.message);
    return refusal;
}

/* The first request to hear of the limit tells the user. */
static bool wait_for_rate_limit(tl_backoff *backoff, const tl_response *response,
                                tl_endpoint *endpoint) {
    uint64_t seconds = response->limit_reset;
    if (response->status != 429 || !endpoint->provider->announces_rate_limits || seconds == 0 ||
        seconds > LONGEST_RATE_LIMIT || backoff->most_tries ||
        backoff->rate_limits++ >= MOST_RATE_LIMITS)
        return false;
    uint64_t now = tl_sys_now();
    backoff->submitted_at = backoff->due_at = now + seconds * TL_SECOND + TL_SECOND / 2;
    if (atomic_exchange(&endpoint->resumes_at, backoff->due_at) < now)
        tl_warn(endpoint->options.wait_warner,
                "%s: the server limits the rate of requests, so this waits for %" PRIu64 " s; %s",
                tl_show_string(endpoint->path).text, seconds,
                endpoint->provider->advise(endpoint, 429));
    return true;
}

/* Failures count against the bound only while nothing else arrives either: a busy server that turns
 * some requests away is still serving the load. One that says it is busy gets a whole timeout, and
 * one that throttles gets many. */
static bool should_give_up(const tl_backoff *backoff, const tl_response *response,
                           uint64_t idle_time, uint64_t timeout) {
    bool is_throttled =
        strcmp(response->code, "SlowDown") == 0 || strcmp(response->code, "ServerBusy") == 0;
    bool is_busy = is_throttled ||
                   ((response->status == 429 || response->status == 503) && idle_time < timeout);
    return (backoff->failures_in_a_row >= MOST_FAILURES && !is_busy) ||
           idle_time >= (is_throttled ? THROTTLED_TIMEOUTS : 3) * timeout ||
           backoff->partial_failures == MOST_PARTIAL_FAILURES ||
           backoff->wrong_lengths == MOST_FAILURES ||
           backoff->failures >= (backoff->most_tries ? backoff->most_tries : MOST_TRIES);
}

static bool schedule(tl_backoff *backoff, const tl_response *response,
                     const tl_endpoint *endpoint) {
    uint64_t now = tl_sys_now();
    uint64_t progressed_at =
        tl_clamp(tl_max(endpoint->progressed_at, endpoint->resumes_at), backoff->submitted_at, now);
    backoff->failures_in_a_row =
        progressed_at > backoff->failed_at ? 1 : backoff->failures_in_a_row + 1;
    backoff->failures++;
    backoff->failed_at = now;
    unsigned empty_failures = backoff->failures - backoff->partial_failures;
    uint64_t pause = FIRST_BACKOFF << tl_min(tl_max(empty_failures, 1) - 1, MOST_DOUBLINGS);
    pause += now % (pause / 2); /* So that many clients do not come back at once. */
    backoff->due_at =
        now + tl_max(pause, tl_min(response->retry_after, LONGEST_RETRY_AFTER) * TL_SECOND);
    return !should_give_up(backoff, response, now - progressed_at, endpoint->timeout);
}

tl_status tl_back_off(tl_backoff *backoff, const tl_attempt *attempt,
                      const tl_http_request *request, tl_cancel_check cancel_check,
                      tl_error *error) {
    const tl_response *response = &attempt->response;
    if (request->keys && refuses_credentials(attempt) && may_renew(backoff, request->endpoint))
        return renew(attempt, request, cancel_check, error);
    bool may_retry = attempt->action == TL_ACTION_RETRY;
    if (may_retry && (wait_for_rate_limit(backoff, response, request->endpoint) ||
                      schedule(backoff, response, request->endpoint)))
        return TL_OK;
    tl_status status = tl_explain_failure(attempt, request, error);
    if (may_retry)
        tl_error_append(error, "; gave up after %u tries", backoff->failures);
    return status;
}
