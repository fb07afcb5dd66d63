#include "net/http/call.h"

#include <strings.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"
#include "net/http/backoff.h"
#include "net/http/session.h"

#define MOST_REPLY (64 * TL_MIB)
#define SEND_SIZE (512 * TL_KIB)

enum {
    /* A store answers only once a body is on its disks, and socket buffers hide the last of it. */
    TIMEOUTS_FOR_A_BODY = 6
};

typedef struct exchange {
    tl_call *call;
    tl_http_request request;
    tl_attempt attempt;
    size_t sent;
} exchange;

static bool has_body(const tl_call *call) {
    return strcmp(call->method, "PUT") == 0 || strcmp(call->method, "POST") == 0;
}

static size_t on_header(char *bytes, size_t one, size_t size, void *context) {
    exchange *exchange = context;
    tl_text line = {bytes, one * size};
    tl_response_parse_line(&exchange->attempt.response, line,
                           exchange->call->endpoint->provider->hint_header);
    tl_build(&exchange->call->headers, line);
    return exchange->call->headers.size > TL_MIB ? 0 : size;
}

static size_t on_reply(char *bytes, size_t one, size_t size, void *context) {
    exchange *exchange = context;
    exchange->attempt.progressed_at = tl_sys_now();
    tl_build(&exchange->call->reply, (tl_text){bytes, one * size});
    if (exchange->call->reply.size <= MOST_REPLY)
        return size;
    tl_set_action(&exchange->attempt, TL_ACTION_FAIL, TL_ERROR_FORMAT,
                  "the server's answer is longer than 64 MiB");
    return 0;
}

static size_t on_send(char *bytes, size_t one, size_t capacity, void *context) {
    exchange *exchange = context;
    tl_text body = exchange->call->body;
    size_t size = tl_min(one * capacity, body.size - exchange->sent);
    if (size > 0)
        memcpy(bytes, body.data + exchange->sent, size);
    exchange->sent += size;
    exchange->attempt.progressed_at = tl_sys_now();
    return size;
}

static bool prepare(exchange *exchange) {
    const tl_call *call = exchange->call;
    tl_http_request *request = &exchange->request;
    const tl_curl *curl = request->curl;
    tl_request_summary summary = {call->method, .has_body = call->body.size > 0};
    if (!tl_prepare_request(request, summary, call->header, call->cancel_check))
        return false;
    curl->set(request->easy, TL_CURLOPT_HEADERFUNCTION, on_header);
    curl->set(request->easy, TL_CURLOPT_HEADERDATA, exchange);
    curl->set(request->easy, TL_CURLOPT_WRITEFUNCTION, on_reply);
    curl->set(request->easy, TL_CURLOPT_WRITEDATA, exchange);
    if (has_body(call)) {
        curl->set(request->easy, TL_CURLOPT_UPLOAD, 1L);
        curl->set(request->easy, TL_CURLOPT_UPLOAD_BUFFERSIZE, (long)SEND_SIZE);
        curl->set(request->easy, TL_CURLOPT_INFILESIZE_LARGE, (int64_t)call->body.size);
        curl->set(request->easy, TL_CURLOPT_READFUNCTION, on_send);
        curl->set(request->easy, TL_CURLOPT_READDATA, exchange);
    }
    return true;
}

static bool should_continue(void *context) {
    exchange *exchange = context;
    const tl_call *call = exchange->call;
    uint64_t timeout = call->endpoint->timeout * (exchange->sent > 0 ? TIMEOUTS_FOR_A_BODY : 1);
    if (tl_is_cancelled(call->cancel_check))
        tl_set_action(&exchange->attempt, TL_ACTION_FAIL, TL_ERROR_CANCELLED,
                      "the request was cancelled");
    else if (tl_sys_now() > exchange->attempt.progressed_at + timeout)
        tl_set_action(&exchange->attempt, TL_ACTION_RETRY, TL_ERROR_IO,
                      "the server stalls for longer than TENSORLIFT_TIMEOUT");
    return exchange->attempt.action == TL_ACTION_UNDECIDED;
}

static void classify(exchange *exchange) {
    const tl_call *call = exchange->call;
    tl_attempt *attempt = &exchange->attempt;
    tl_response *response = &attempt->response;
    tl_text reply = tl_built(&call->reply);
    bool is_redirect = response->status >= 301 && response->status <= 308 && response->has_location;
    /* Completing an upload can fail after its status has been sent. */
    bool has_late_error =
        has_body(call) && memmem(reply.data, reply.size, "<Error>", strlen("<Error>"));
    if (is_redirect && strcmp(call->method, "GET") == 0) {
        const char *problem = tl_follow_redirect(&exchange->request);
        tl_set_action(attempt, problem ? TL_ACTION_FAIL : TL_ACTION_REDIRECT, TL_ERROR_IO, problem);
    } else if ((response->status / 100 == 2 && !has_late_error) ||
               (is_redirect && strcmp(call->method, "HEAD") == 0)) {
        attempt->action = TL_ACTION_ACCEPT;
    } else {
        tl_response_parse_body(response, reply, call->endpoint->provider->hint_tag);
        tl_classify_refusal(attempt);
    }
}

static void attempt_once(exchange *exchange, tl_session *session) {
    tl_call *call = exchange->call;
    tl_attempt *attempt = &exchange->attempt;
    *attempt = (tl_attempt){0};
    exchange->sent = call->headers.size = call->reply.size = 0;
    unsigned result = TL_CURLE_OUT_OF_MEMORY;
    bool is_prepared = prepare(exchange);
    attempt->progressed_at = tl_sys_now();
    if (is_prepared)
        tl_session_perform(session, exchange->request.easy,
                           (tl_cancel_check){should_continue, exchange}, &result);
    /* A server that refuses a body may hang up before all of it is sent. */
    if (attempt->action == TL_ACTION_UNDECIDED && (result == 0 || attempt->response.status >= 400))
        classify(exchange);
    else if (attempt->action == TL_ACTION_UNDECIDED)
        tl_classify_curl_error(attempt, &exchange->request, result);
    int status = attempt->response.status;
    bool was_refused =
        status / 100 == 4 || status == 501 || status == 503 || result == TL_CURLE_COULDNT_CONNECT;
    call->is_in_doubt |= attempt->action != TL_ACTION_ACCEPT && !was_refused;
    if (call->is_in_doubt && call->is_unrepeatable && attempt->action == TL_ACTION_RETRY)
        attempt->action = TL_ACTION_FAIL;
    call->response = attempt->response;
}

static tl_status wait_until(const tl_call *call, uint64_t due_at, tl_error *error) {
    while (!tl_is_cancelled(call->cancel_check)) {
        uint64_t now = tl_sys_now();
        if (now >= due_at)
            return TL_OK;
        tl_sys_sleep(tl_min(due_at - now, TL_PROGRESS_INTERVAL));
    }
    return TL_FAIL(error, TL_ERROR_CANCELLED, "%s: the request was cancelled",
                   tl_show_string(call->path).text);
}

static tl_status converse(exchange *exchange, tl_session *session, const tl_location *start,
                          tl_error *error) {
    tl_call *call = exchange->call;
    tl_http_request *request = &exchange->request;
    tl_backoff backoff = {tl_sys_now(), .most_tries = call->most_tries};
    tl_status status = TL_OK;
    while (status == TL_OK) {
        request->location = start;
        request->redirects = 0;
        do
            attempt_once(exchange, session);
        while (exchange->attempt.action == TL_ACTION_REDIRECT);
        if (exchange->attempt.action == TL_ACTION_ACCEPT)
            break;
        status = tl_back_off(&backoff, &exchange->attempt, request, call->cancel_check, error);
        if (status == TL_OK)
            status = wait_until(call, backoff.due_at, error);
    }
    return status;
}

tl_status tl_call_run(tl_call *call, tl_error *error) {
    const tl_curl *curl = call->endpoint->curl;
    exchange exchange = {call, .request = {curl, curl->create_easy(), .endpoint = call->endpoint,
                                           .path = call->path}};
    char *url = tl_build_finish(&call->url);
    call->url = (tl_builder){0};
    tl_location *start = url ? tl_location_create(url, true, NULL) : NULL;
    tl_session *session = tl_session_take(call->endpoint);
    tl_status status = start && session && exchange.request.easy
                           ? converse(&exchange, session, start, error)
                           : tl_fail_memory(error);
    tl_session_give_back(session);
    curl->destroy_easy(exchange.request.easy);
    curl->destroy_list(exchange.request.headers);
    free(exchange.request.redirect);
    free(start);
    free(url);
    if (status != TL_OK)
        return status;
    call->endpoint->progressed_at = tl_sys_now();
    tl_build_spaces(&call->reply, TL_JSON_PADDING);
    if (call->reply.has_failed || call->headers.has_failed)
        return tl_fail_memory(error);
    call->reply.size -= TL_JSON_PADDING;
    return TL_OK;
}

void tl_call_free(tl_call *call) {
    free(call->url.data);
    free(call->headers.data);
    free(call->reply.data);
    call->url = call->headers = call->reply = (tl_builder){0};
}

tl_text tl_call_header(const tl_call *call, const char *name) {
    tl_text lines = tl_built(&call->headers);
    size_t size = strlen(name);
    for (const char *end = NULL; (end = memchr(lines.data, '\n', lines.size));) {
        size_t length = (size_t)(end - lines.data);
        if (length > size && lines.data[size] == ':' && strncasecmp(lines.data, name, size) == 0)
            return tl_trim((tl_text){lines.data + size + 1, length - size - 1});
        lines = (tl_text){end + 1, lines.size - length - 1};
    }
    return TL_LITERAL("");
}
