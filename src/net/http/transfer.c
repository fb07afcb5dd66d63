#include "net/http/transfer.h"

#include "base/error.h"
#include "base/heap.h"
#include "os/system.h"

#define FIRST_BACKOFF (TL_SECOND / 10)
#define LEAST_PROGRESS TL_KIB      /* Less than this in a whole timeout is a stall. */
#define MOST_IGNORED (64 * TL_KIB) /* Of an error's body, which is read to keep the connection. */
/* The most that is counted through, to learn the size of a file whose server does not tell it. */
#define MOST_UNSIZED (256 * TL_MIB)

enum {
    MOST_PARTIAL_FAILURES = 64,
    MOST_FAILURES = 6, /* In a row; and of lies, in all. */
    MOST_TRIES = 256,  /* However well the endpoint's other requests go. */
    MOST_DOUBLINGS = 4,
    LONGEST_RETRY_AFTER = 20,
};

static void seek(tl_transfer *transfer, size_t done) {
    transfer->fetch->done = transfer->filled = done;
    transfer->vector = transfer->fetch->vectors;
}

/* Keeps what the fetch wants of a piece of the body. */
static void copy_to_fetch(tl_transfer *transfer, const char *bytes, size_t size) {
    tl_fetch *fetch = transfer->fetch;
    uint64_t skipped = fetch->offset + fetch->done - transfer->attempt.position;
    size_t left = skipped < size ? tl_min(size - skipped, fetch->size - fetch->done) : 0;
    for (bytes += left ? skipped : 0; left > 0;) {
        while (transfer->filled >= transfer->vector->iov_len)
            transfer->filled -= transfer->vector++->iov_len;
        char *to = (char *)transfer->vector->iov_base + transfer->filled;
        size_t in_page = TL_HUGE_PAGE - (uintptr_t)to % TL_HUGE_PAGE;
        size_t room = tl_min(transfer->vector->iov_len - transfer->filled, in_page);
        /* A page that is cleared only now is still in the CPU's cache when it is filled. */
        if (transfer->filled == 0 || in_page == TL_HUGE_PAGE)
            tl_prefault(to, room);
        size_t some = tl_min(left, room);
        memcpy(to, bytes, some);
        transfer->filled += some;
        fetch->done += some;
        bytes += some;
        left -= some;
    }
}

static void discard_body(tl_transfer *transfer, const char *problem) {
    seek(transfer, transfer->attempt.done_before);
    transfer->wrong_lengths++;
    tl_set_action(&transfer->attempt, TL_ACTION_RETRY, TL_ERROR_IO, problem);
}

static void begin_chain(tl_transfer *transfer, bool bypasses_cache) {
    tl_begin_chain(&transfer->request, transfer->fetch->object, bypasses_cache);
    transfer->state = TL_TRANSFER_WAITING;
}

static void note_success(tl_transfer *transfer) {
    tl_cache_redirect(&transfer->request);
    transfer->fetch->object->endpoint->progressed_at = tl_sys_now();
    begin_chain(transfer, false);
    if (transfer->fetch->done == transfer->fetch->size)
        transfer->state = TL_TRANSFER_DONE;
}

static size_t on_header(char *bytes, size_t one, size_t size, void *context) {
    tl_attempt *attempt = &((tl_transfer *)context)->attempt;
    if (attempt->action == TL_ACTION_UNDECIDED) /* Trailers have no say. */
        tl_response_parse_line(&attempt->response, (tl_text){bytes, one * size},
                               attempt->object->endpoint->provider->hint_header);
    return size;
}

/* A response may go on past the fetch, as it does from a server that ignores ranges. It is paused
 * there, and libcurl brings the same piece again for the fetch that continues it. */
static size_t on_body(char *bytes, size_t one, size_t size, void *context) {
    tl_transfer *transfer = context;
    tl_attempt *attempt = &transfer->attempt;
    size *= one;
    if (transfer->state != TL_TRANSFER_ACTIVE)
        return TL_CURL_WRITEFUNC_PAUSE;
    if (attempt->action == TL_ACTION_UNDECIDED) {
        tl_response_parse_body(&attempt->response,
                               (tl_text){bytes, attempt->response.status < 300 ? 0 : size},
                               attempt->object->endpoint->provider->hint_tag);
        tl_classify_response(attempt, &transfer->request, transfer->fetch);
    }
    if (attempt->action != TL_ACTION_ACCEPT || attempt->response.status == 416)
        return attempt->problem || (attempt->ignored += size) > MOST_IGNORED ? 0 : size;
    if (size > attempt->response.end - attempt->position) {
        discard_body(transfer, "the server sends more than it announces");
        return 0;
    }
    if (!attempt->object->is_known && attempt->position > MOST_UNSIZED) {
        tl_set_action(attempt, TL_ACTION_FAIL, TL_ERROR_UNSUPPORTED,
                      "the server takes no ranges and tells no size, and sends more than 256 MiB");
        return 0;
    }
    tl_fetch *fetch = transfer->fetch;
    if (!attempt->offers_pair)
        copy_to_fetch(transfer, bytes, size);
    if (fetch->done == fetch->size && attempt->object->is_known &&
        attempt->response.end > fetch->offset + fetch->size) {
        note_success(transfer);
        return TL_CURL_WRITEFUNC_PAUSE;
    }
    attempt->position += size;
    return size;
}

void tl_transfer_detach(tl_transfer *transfer) {
    if (transfer->attempt.object)
        transfer->request.curl->remove(transfer->multi, transfer->request.easy);
    transfer->attempt.object = NULL;
}

static void give_up(tl_transfer *transfer) {
    tl_explain_failure(&transfer->attempt, &transfer->request, transfer->fetch);
    if (transfer->attempt.action == TL_ACTION_RETRY)
        tl_error_append(transfer->fetch->error, "; gave up after %u tries", transfer->failures);
    transfer->state = TL_TRANSFER_DONE;
}

/* Failures count against the bound only while nothing else arrives either: a busy server that turns
 * some requests away is still serving the load. One that says it is busy gets a whole timeout. */
static bool should_give_up(const tl_transfer *transfer, uint64_t idle_time) {
    int status = transfer->attempt.response.status;
    uint64_t timeout = transfer->fetch->object->endpoint->timeout;
    bool is_busy = (status == 429 || status == 503) && idle_time < timeout;
    return (transfer->failures_in_a_row >= MOST_FAILURES && !is_busy) || idle_time >= 3 * timeout ||
           transfer->partial_failures == MOST_PARTIAL_FAILURES ||
           transfer->wrong_lengths == MOST_FAILURES || transfer->failures == MOST_TRIES;
}

static void retry(tl_transfer *transfer) {
    const tl_attempt *attempt = &transfer->attempt;
    tl_object *object = transfer->fetch->object;
    uint64_t now = tl_sys_now();
    if (!object->is_known)
        seek(transfer, 0);
    if (transfer->fetch->done > attempt->done_before) {
        object->endpoint->progressed_at = now;
        transfer->partial_failures++;
    }
    uint64_t progressed_at = tl_clamp(object->endpoint->progressed_at, transfer->submitted_at, now);
    transfer->failures_in_a_row =
        progressed_at > transfer->failed_at ? 1 : transfer->failures_in_a_row + 1;
    transfer->failures++;
    transfer->failed_at = now;
    if (should_give_up(transfer, now - progressed_at)) {
        give_up(transfer);
        return;
    }
    unsigned empty_failures = transfer->failures - transfer->partial_failures;
    uint64_t backoff = FIRST_BACKOFF << tl_min(tl_max(empty_failures, 1) - 1, MOST_DOUBLINGS);
    backoff += now % (backoff / 2); /* So that many clients do not come back at once. */
    transfer->due_at =
        now +
        tl_max(backoff, tl_min(attempt->response.retry_after, LONGEST_RETRY_AFTER) * TL_SECOND);
    transfer->has_new_failure = true;
    begin_chain(transfer, true);
}

/* The body has ended. What came before a cut is sound, but a body that ends early in good order may
 * lack bytes anywhere. */
static void check_body(tl_transfer *transfer) {
    tl_attempt *attempt = &transfer->attempt;
    tl_fetch *fetch = transfer->fetch;
    if (attempt->response.is_written) {
        size_t size = attempt->response.end - attempt->response.first;
        copy_to_fetch(transfer,
                      (const char *)transfer->rdma_client->buffers[transfer->number]->data, size);
        fetch->written += size;
    } else if (!fetch->object->is_known) {
        fetch->object->is_known = true;
        fetch->object->size = attempt->position;
        fetch->size = fetch->done;
    } else if (attempt->position != attempt->response.end) {
        discard_body(transfer, "the server sends less than it announces");
    }
}

static void update_rdma_client(const tl_transfer *transfer) {
    const tl_attempt *attempt = &transfer->attempt;
    if (!attempt->offers_pair && !attempt->names_buffer)
        return;
    if (attempt->action != TL_ACTION_ACCEPT)
        tl_rdma_client_disable(transfer->rdma_client,
                               "a request failed while a write may have been under way");
    else if (attempt->offers_pair)
        tl_rdma_client_accept(transfer->rdma_client, attempt->response.pair,
                              attempt->response.rdma);
    else
        tl_rdma_client_finish_write(transfer->rdma_client, attempt->response.is_written,
                                    attempt->response.rdma);
}

static void finish_attempt(tl_transfer *transfer) {
    tl_attempt *attempt = &transfer->attempt;
    const char *problem =
        attempt->action == TL_ACTION_REDIRECT ? tl_follow_redirect(&transfer->request) : NULL;
    if (problem)
        tl_set_action(attempt, TL_ACTION_FAIL, TL_ERROR_IO, problem);
    tl_transfer_detach(transfer);
    update_rdma_client(transfer);
    if (attempt->action == TL_ACTION_ACCEPT)
        note_success(transfer);
    else if (attempt->action == TL_ACTION_REDIRECT)
        transfer->state = TL_TRANSFER_WAITING;
    else if (attempt->action == TL_ACTION_RETRY)
        retry(transfer);
    else
        give_up(transfer);
}

void tl_transfer_end_request(tl_transfer *transfer, unsigned result) {
    tl_attempt *attempt = &transfer->attempt;
    if (transfer->state != TL_TRANSFER_ACTIVE) {
        tl_transfer_detach(transfer);
        return;
    }
    if (attempt->action == TL_ACTION_UNDECIDED && result == 0)
        tl_classify_response(attempt, &transfer->request, transfer->fetch);
    if (attempt->action == TL_ACTION_ACCEPT && result == 0)
        check_body(transfer);
    else if (attempt->action == TL_ACTION_ACCEPT || attempt->action == TL_ACTION_UNDECIDED)
        tl_classify_curl_error(attempt, &transfer->request, result);
    finish_attempt(transfer);
}

void tl_transfer_check_progress(tl_transfer *transfer, uint64_t now) {
    tl_attempt *attempt = &transfer->attempt;
    const tl_fetch *fetch = transfer->fetch;
    if (fetch->cancel_check.should_continue &&
        !fetch->cancel_check.should_continue(fetch->cancel_check.context)) {
        tl_set_action(attempt, TL_ACTION_FAIL, TL_ERROR_CANCELLED, "reading was cancelled");
        finish_attempt(transfer);
    } else if (transfer->state != TL_TRANSFER_ACTIVE) {
        return;
    } else if (attempt->position >= attempt->progress_position + LEAST_PROGRESS) {
        attempt->progress_position = attempt->position;
        attempt->progressed_at = now;
        if (fetch->done > attempt->done_before && fetch->object->is_known)
            fetch->object->endpoint->progressed_at = now;
    } else if (now > attempt->progressed_at + fetch->object->endpoint->timeout) {
        tl_set_action(attempt, TL_ACTION_RETRY, TL_ERROR_IO,
                      "the server stalls for longer than TENSORLIFT_TIMEOUT");
        finish_attempt(transfer);
    }
}

void tl_transfer_assign(tl_transfer *transfer, tl_fetch *fetch) {
    transfer->fetch = fetch;
    transfer->submitted_at = tl_sys_now();
    transfer->due_at = transfer->failed_at = 0;
    transfer->failures = transfer->partial_failures = transfer->wrong_lengths = 0;
    seek(transfer, 0);
    begin_chain(transfer, false);
}

bool tl_transfer_can_resume(const tl_transfer *transfer, const tl_fetch *fetch) {
    const tl_attempt *paused = &transfer->attempt;
    return paused->object == fetch->object && fetch->object->ignores_ranges && fetch->offset > 0 &&
           paused->position <= fetch->offset && paused->response.end >= fetch->offset + fetch->size;
}

/* A pair is offered in a request for one byte, which is not kept. */
static tl_header_text plan_rdma(tl_transfer *transfer) {
    tl_attempt *attempt = &transfer->attempt;
    tl_rdma_client *rdma_client = transfer->rdma_client;
    tl_header_text line = {""};
    if (!transfer->fetch->wants_rdma || attempt->object->rdma[0] == '\0')
        return line;
    if (rdma_client->state == TL_RDMA_CLIENT_UNTRIED) {
        line = tl_rdma_client_offer(rdma_client, attempt->object->rdma);
        attempt->offers_pair = line.text[0];
    } else if (rdma_client->state == TL_RDMA_CLIENT_READY) {
        line = tl_rdma_client_name_buffer(rdma_client, transfer->number);
        attempt->names_buffer = line.text[0];
    }
    if (line.text[0])
        attempt->end =
            tl_min(attempt->end, attempt->first + (attempt->offers_pair ? 1 : TL_RDMA_BUFFER_SIZE));
    return line;
}

static bool send_request(tl_transfer *transfer, const char *extra_header) {
    tl_http_request *request = &transfer->request;
    if (!tl_prepare_request(request, transfer->attempt.first, transfer->attempt.end, extra_header))
        return false;
    request->curl->set(request->easy, TL_CURLOPT_HEADERFUNCTION, on_header);
    request->curl->set(request->easy, TL_CURLOPT_HEADERDATA, transfer);
    request->curl->set(request->easy, TL_CURLOPT_WRITEFUNCTION, on_body);
    request->curl->set(request->easy, TL_CURLOPT_WRITEDATA, transfer);
    return request->curl->add(transfer->multi, request->easy) == 0;
}

void tl_transfer_start(tl_transfer *transfer) {
    tl_attempt *attempt = &transfer->attempt;
    tl_fetch *fetch = transfer->fetch;
    transfer->state = TL_TRANSFER_ACTIVE;
    if (tl_transfer_can_resume(transfer, fetch)) {
        attempt->progressed_at = tl_sys_now();
        attempt->done_before = 0;
        unsigned result = transfer->request.curl->pause(transfer->request.easy, TL_CURLPAUSE_CONT);
        if (result != 0)
            tl_transfer_end_request(transfer, TL_CURLE_RECV_ERROR);
        return;
    }
    tl_transfer_detach(transfer);
    *attempt = (tl_attempt){fetch->object, fetch->offset + fetch->done, fetch->offset + fetch->size,
                            .done_before = fetch->done};
    tl_header_text line = plan_rdma(transfer);
    attempt->progressed_at = tl_sys_now();
    if (!send_request(transfer, line.text))
        tl_transfer_end_request(transfer, TL_CURLE_OUT_OF_MEMORY);
}
