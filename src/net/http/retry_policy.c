#include "net/http/retry_policy.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "os/system.h"

#define NEAR_LATENCY (TL_SECOND / 400) /* From before connecting to the first response. */
#define CHANGED "the file was replaced or modified after it was opened; open the model again"
#define MAYBE_CHANGED                                                                              \
    "the file may have been replaced or modified after it was opened, since the server's ETag "    \
    "and Last-Modified do not match its first answer"

void tl_set_action(tl_attempt *attempt, tl_action action, tl_status status, const char *problem) {
    attempt->action = action;
    attempt->status = status;
    attempt->problem = problem;
}

static void record_object(const tl_attempt *attempt, const tl_http_request *request,
                          tl_fetch *fetch, uint64_t size) {
    const tl_response *response = &attempt->response;
    tl_object *object = fetch->object;
    object->is_known = size != UINT64_MAX;
    object->size = size;
    object->validator = response->validator;
    object->ignores_ranges = !response->has_range;
    object->is_near =
        response->is_from_peer && tl_sys_now() - attempt->progressed_at < NEAR_LATENCY;
    if (request->location->is_same_origin)
        memcpy(object->rdma, response->rdma, sizeof object->rdma);
    fetch->size = tl_min(fetch->size, size);
}

/* Returns what is wrong with it, or NULL. A response with no range is the whole file. */
static const char *check_range(const tl_attempt *attempt, tl_response *response) {
    if (!response->has_range && response->status != 200)
        return "the server does not say which range it sends";
    if (!response->has_range) {
        uint64_t size = attempt->object->is_known ? attempt->object->size : UINT64_MAX;
        response->first = 0;
        response->end = response->total = response->has_length ? response->length : size;
        return NULL;
    }
    if (response->is_written)
        return attempt->names_buffer && response->status == 204 && response->end <= attempt->end &&
                       response->first == attempt->first
                   ? NULL
                   : "the server claims a write that was not asked for";
    return response->has_length && response->length != response->end - response->first
               ? "the server's length contradicts its range"
               : NULL;
}

static void classify_content(tl_attempt *attempt, const tl_http_request *request, tl_fetch *fetch) {
    tl_response *response = &attempt->response;
    const tl_object *object = attempt->object;
    const char *problem = check_range(attempt, response);
    tl_validation validation = object->is_known
                                   ? tl_validators_compare(&response->validator, &object->validator)
                                   : TL_VALIDATION_SAME;
    if (response->is_encoded)
        tl_set_action(attempt, TL_ACTION_FAIL, TL_ERROR_UNSUPPORTED,
                      "the server sends the file compressed, so its ranges cannot be read");
    else if (problem)
        tl_set_action(attempt, TL_ACTION_RETRY, TL_ERROR_IO, problem);
    else if (validation == TL_VALIDATION_CHANGED ||
             (object->is_known && response->total != object->size))
        tl_set_action(attempt, TL_ACTION_FAIL, TL_ERROR_CHANGED, CHANGED);
    else if (validation == TL_VALIDATION_UNKNOWN) /* Another of a CDN's servers may know. */
        tl_set_action(attempt, TL_ACTION_RETRY, TL_ERROR_CHANGED, MAYBE_CHANGED);
    else if (response->has_range &&
             (response->first > attempt->first || response->end <= attempt->first))
        tl_set_action(attempt, TL_ACTION_RETRY, TL_ERROR_IO,
                      "the server sends another range than was asked for");
    else
        attempt->action = TL_ACTION_ACCEPT;
    if (attempt->action == TL_ACTION_ACCEPT && !object->is_known)
        record_object(attempt, request, fetch, response->total);
    attempt->position = attempt->progress_position = response->first;
}

static bool is_transient(int status) {
    return status == 408 || status == 429 || (status >= 500 && status != 501);
}

void tl_classify_response(tl_attempt *attempt, const tl_http_request *request, tl_fetch *fetch) {
    tl_response *response = &attempt->response;
    tl_object *object = attempt->object;
    int status = response->status;
    if (!object->is_known && !request->redirect)
        memcpy(object->hint, response->hint, sizeof object->hint);
    if (status == 200 || status == 206 || (status == 204 && response->is_written)) {
        classify_content(attempt, request, fetch);
    } else if (status >= 301 && status <= 308 && response->has_location) {
        attempt->action = TL_ACTION_REDIRECT;
    } else if (is_transient(status) || request->uses_cache) {
        tl_set_action(attempt, TL_ACTION_RETRY, TL_ERROR_IO, NULL);
    } else if (status == 416 && !object->is_known) { /* An empty file has no first byte. */
        *response =
            (tl_response){.status = status, .has_range = true, .validator = response->validator};
        attempt->action = TL_ACTION_ACCEPT;
        record_object(attempt, request, fetch, 0);
    } else if (status == 410) {
        tl_set_action(attempt, TL_ACTION_FAIL, TL_ERROR_CHANGED,
                      "the server answers 410: the file has gone or changed since that started");
    } else if (object->is_known && (status == 404 || status == 412 || status == 416)) {
        tl_set_action(attempt, TL_ACTION_FAIL, TL_ERROR_CHANGED,
                      status == 404 ? "the file was removed after it was opened" : CHANGED);
    } else {
        tl_set_action(attempt, TL_ACTION_FAIL, status == 404 ? TL_ERROR_NOT_FOUND : TL_ERROR_IO,
                      NULL);
    }
}

/* libcurl's own sentence may quote a proxy's URL, password and all. So it serves only where it is
 * known to name just a host or a certificate. */
void tl_classify_curl_error(tl_attempt *attempt, const tl_http_request *request, unsigned result) {
    tl_action action = TL_ACTION_RETRY;
    const char *problem = request->curl->explain(result);
    const char *detail = request->message[0] ? request->message : problem;
    switch (result) {
    case TL_CURLE_PEER_FAILED_VERIFICATION:
    case TL_CURLE_SSL_CACERT_BADFILE:
        action = TL_ACTION_FAIL;
        problem = detail;
        break;
    case TL_CURLE_COULDNT_RESOLVE_HOST:
    case TL_CURLE_COULDNT_CONNECT:
    case TL_CURLE_SSL_CONNECT_ERROR:
        problem = detail;
        break;
    case TL_CURLE_PARTIAL_FILE:
    case TL_CURLE_GOT_NOTHING:
    case TL_CURLE_SEND_ERROR:
    case TL_CURLE_RECV_ERROR:
        problem = "the connection was cut";
        break;
    case TL_CURLE_COULDNT_RESOLVE_PROXY:
    case TL_CURLE_OPERATION_TIMEDOUT:
        break;
    default:
        action = TL_ACTION_FAIL;
    }
    tl_set_action(attempt, action, result == TL_CURLE_OUT_OF_MEMORY ? TL_ERROR_MEMORY : TL_ERROR_IO,
                  problem);
}

static void explain_status(const tl_attempt *attempt, const tl_http_request *request,
                           tl_error *error) {
    const tl_response *response = &attempt->response;
    const tl_endpoint *endpoint = request->object->endpoint;
    bool is_same_origin = request->location->is_same_origin;
    bool is_denied = response->status == 401 || response->status == 403;
    bool is_missing = attempt->status == TL_ERROR_NOT_FOUND;
    tl_error_append(error, "%s%s answers %d",
                    is_missing  ? "not found: "
                    : is_denied ? "access denied: "
                                : "",
                    is_same_origin ? "the server" : "the server that it redirects to",
                    response->status);
    if (response->code[0])
        tl_error_append(error, " (%s)", response->code);
    if (is_denied && is_same_origin)
        tl_error_append(error, "; %s", endpoint->provider->advise(endpoint, response->status));
    if (error)
        error->system_code = is_missing ? ENOENT : is_denied ? EACCES : 0;
}

void tl_explain_failure(const tl_attempt *attempt, const tl_http_request *request,
                        tl_fetch *fetch) {
    fetch->status = attempt->status;
    tl_error_set(fetch->error, attempt->status, "%s: %s", tl_show_string(fetch->object->path).text,
                 attempt->problem ? attempt->problem : "");
    if (!attempt->problem)
        explain_status(attempt, request, fetch->error);
}
