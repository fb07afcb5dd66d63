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

static void record_object(const tl_attempt *attempt, const tl_http_request *request, tl_get *get,
                          uint64_t size) {
    const tl_response *response = &attempt->response;
    tl_object *object = get->object;
    object->is_known = size != UINT64_MAX;
    object->size = size;
    object->validator = response->validator;
    object->ignores_ranges = !response->has_range;
    object->is_near =
        response->is_from_peer && tl_sys_now() - attempt->progressed_at < NEAR_LATENCY;
    if (request->location->is_same_origin)
        memcpy(object->rdma, response->rdma, sizeof object->rdma);
    get->size = tl_min(get->size, size);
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

static void classify_content(tl_attempt *attempt, const tl_http_request *request, tl_get *get) {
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
        record_object(attempt, request, get, response->total);
    attempt->position = attempt->progress_position = response->first;
}

/* S3 sends these codes with a status of 400, or within a response of 200. */
static bool is_transient(const tl_response *response) {
    int status = response->status;
    return status == 408 || status == 429 || (status >= 500 && status != 501) ||
           strcmp(response->code, "RequestTimeout") == 0 ||
           strcmp(response->code, "SlowDown") == 0 ||
           strcmp(response->code, "InternalError") == 0 ||
           strcmp(response->code, "ServiceUnavailable") == 0;
}

void tl_classify_refusal(tl_attempt *attempt) {
    const tl_response *response = &attempt->response;
    tl_set_action(attempt, is_transient(response) ? TL_ACTION_RETRY : TL_ACTION_FAIL,
                  response->status == 404 ? TL_ERROR_NOT_FOUND : TL_ERROR_IO, NULL);
}

static void note_first_response(tl_object *object, const tl_response *response) {
    if (response->hint[0])
        memcpy(object->hint, response->hint, sizeof object->hint);
    if (response->linked_tag[0])
        memcpy(object->linked_tag, response->linked_tag, sizeof object->linked_tag);
}

void tl_classify_response(tl_attempt *attempt, const tl_http_request *request, tl_get *get) {
    tl_response *response = &attempt->response;
    tl_object *object = attempt->object;
    int status = response->status;
    if (!object->is_known && request->location->is_same_origin)
        note_first_response(object, response);
    if (attempt->is_head && (status / 100 == 2 || status == 405 || status == 501)) {
        if (!object->is_known)
            tl_copy_text(object->head_tag, sizeof object->head_tag,
                         tl_text_of(response->validator.tag));
        object->is_direct = true;
        attempt->action = TL_ACTION_REPEAT;
    } else if (status == 200 || status == 206 || (status == 204 && response->is_written)) {
        classify_content(attempt, request, get);
    } else if (status >= 301 && status <= 308 && response->has_location) {
        attempt->action = TL_ACTION_REDIRECT;
    } else if (is_transient(response) || request->uses_cache) {
        tl_set_action(attempt, TL_ACTION_RETRY, TL_ERROR_IO, NULL);
    } else if (status == 416 && !object->is_known) { /* An empty file has no first byte. */
        *response =
            (tl_response){.status = status, .has_range = true, .validator = response->validator};
        attempt->action = TL_ACTION_ACCEPT;
        record_object(attempt, request, get, 0);
    } else if (status == 410) {
        tl_set_action(attempt, TL_ACTION_FAIL, TL_ERROR_CHANGED,
                      "the server answers 410: the file has gone or changed since that started");
    } else if (object->is_known && (status == 404 || status == 412 || status == 416)) {
        tl_set_action(attempt, TL_ACTION_FAIL, TL_ERROR_CHANGED,
                      status == 404 ? "the file was removed after it was opened" : CHANGED);
    } else {
        tl_classify_refusal(attempt);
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
    case TL_CURLE_SEND_FAIL_REWIND:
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
    const tl_endpoint *endpoint = request->endpoint;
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
    if (response->message[0] && is_same_origin)
        tl_error_append(error, ": \"%s\"", tl_show_string(response->message).text);
    bool is_limited = response->status == 429 && endpoint->provider->announces_rate_limits;
    if (is_denied && endpoint->is_anonymous)
        tl_error_append(error, "; the environment says to send no credentials");
    else if ((is_denied || is_limited) && is_same_origin)
        tl_error_append(error, "; %s", endpoint->provider->advise(endpoint, response->status));
    if (error)
        error->system_code = is_missing ? ENOENT : is_denied ? EACCES : 0;
}

tl_status tl_explain_failure(const tl_attempt *attempt, const tl_http_request *request,
                             tl_error *error) {
    tl_error_set(error, attempt->status, "%s: %s", tl_show_string(request->path).text,
                 attempt->problem ? attempt->problem : "");
    if (!attempt->problem)
        explain_status(attempt, request, error);
    return attempt->status;
}
