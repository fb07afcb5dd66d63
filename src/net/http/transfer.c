#include "net/http/transfer.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "os/system.h"

#define LEAST_PROGRESS TL_KIB      /* Less than this in a whole timeout is a stall. */
#define MOST_IGNORED (64 * TL_KIB) /* Of an error's body, which is read to keep the connection. */
/* The most that is counted through, to learn the size of a file whose server does not tell it. */
#define MOST_UNSIZED (256 * TL_MIB)

static void seek(tl_transfer *transfer, size_t done) {
    transfer->get->done = transfer->filled = done;
    transfer->vector = transfer->get->vectors;
}

/* Keeps what the GET wants of a piece of the body. */
static void copy_to_get(tl_transfer *transfer, const char *bytes, size_t size) {
    tl_get *get = transfer->get;
    uint64_t skipped = get->offset + get->done - transfer->attempt.position;
    size_t left = skipped < size ? tl_min(size - skipped, get->size - get->done) : 0;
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
        get->done += some;
        bytes += some;
        left -= some;
    }
}

static void discard_body(tl_transfer *transfer, const char *problem) {
    seek(transfer, transfer->attempt.done_before);
    transfer->backoff.wrong_lengths++;
    tl_set_action(&transfer->attempt, TL_ACTION_RETRY, TL_ERROR_IO, problem);
}

static void begin_chain(tl_transfer *transfer, bool bypasses_cache) {
    tl_begin_chain(&transfer->request, transfer->get->object, bypasses_cache);
    transfer->state = TL_TRANSFER_WAITING;
}

static void note_success(tl_transfer *transfer) {
    tl_cache_redirect(&transfer->request);
    transfer->get->object->endpoint->progressed_at = tl_sys_now();
    begin_chain(transfer, false);
    if (transfer->get->done == transfer->get->size)
        transfer->state = TL_TRANSFER_DONE;
}

static size_t on_header(char *bytes, size_t one, size_t size, void *context) {
    tl_attempt *attempt = &((tl_transfer *)context)->attempt;
    if (attempt->action == TL_ACTION_UNDECIDED) /* Trailers have no say. */
        tl_response_parse_line(&attempt->response, (tl_text){bytes, one * size},
                               attempt->object->endpoint->provider->hint_header);
    return size;
}

/* A response may go on past the GET, as it does from a server that ignores ranges. It is paused
 * there, and libcurl brings the same piece again for the GET that continues it. */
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
        tl_classify_response(attempt, &transfer->request, transfer->get);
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
    tl_get *get = transfer->get;
    if (!attempt->offers_pair)
        copy_to_get(transfer, bytes, size);
    if (get->done == get->size && attempt->object->is_known &&
        attempt->response.end > get->offset + get->size) {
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

static void retry_or_give_up(tl_transfer *transfer) {
    const tl_attempt *attempt = &transfer->attempt;
    tl_get *get = transfer->get;
    if (!get->object->is_known)
        seek(transfer, 0);
    if (attempt->action == TL_ACTION_RETRY && get->done > attempt->done_before) {
        get->object->endpoint->progressed_at = tl_sys_now();
        transfer->backoff.partial_failures++;
    }
    get->status =
        tl_back_off(&transfer->backoff, attempt, &transfer->request, get->cancel_check, get->error);
    if (get->status == TL_OK) {
        transfer->has_new_failure = attempt->action == TL_ACTION_RETRY;
        begin_chain(transfer, true);
    } else {
        transfer->state = TL_TRANSFER_DONE;
    }
}

/* The body has ended. What came before a cut is sound, but a body that ends early in good order may
 * lack bytes anywhere. */
static void check_body(tl_transfer *transfer) {
    tl_attempt *attempt = &transfer->attempt;
    tl_get *get = transfer->get;
    if (attempt->response.is_written) {
        size_t size = attempt->response.end - attempt->response.first;
        copy_to_get(transfer, (const char *)transfer->rdma_client->buffers[transfer->number]->data,
                    size);
        get->written += size;
    } else if (!get->object->is_known) {
        get->object->is_known = true;
        get->object->size = attempt->position;
        get->size = get->done;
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
    else if (attempt->action == TL_ACTION_REDIRECT || attempt->action == TL_ACTION_REPEAT)
        transfer->state = TL_TRANSFER_WAITING;
    else
        retry_or_give_up(transfer);
}

void tl_transfer_end_request(tl_transfer *transfer, unsigned result) {
    tl_attempt *attempt = &transfer->attempt;
    if (transfer->state != TL_TRANSFER_ACTIVE) {
        tl_transfer_detach(transfer);
        return;
    }
    if (attempt->action == TL_ACTION_UNDECIDED && result == 0)
        tl_classify_response(attempt, &transfer->request, transfer->get);
    if (attempt->action == TL_ACTION_ACCEPT && result == 0)
        check_body(transfer);
    else if (attempt->action == TL_ACTION_ACCEPT || attempt->action == TL_ACTION_UNDECIDED)
        tl_classify_curl_error(attempt, &transfer->request, result);
    finish_attempt(transfer);
}

void tl_transfer_check_progress(tl_transfer *transfer, uint64_t now) {
    tl_attempt *attempt = &transfer->attempt;
    const tl_get *get = transfer->get;
    if (tl_is_cancelled(get->cancel_check)) {
        tl_set_action(attempt, TL_ACTION_FAIL, TL_ERROR_CANCELLED, "reading was cancelled");
        finish_attempt(transfer);
    } else if (transfer->state != TL_TRANSFER_ACTIVE) {
        return;
    } else if (attempt->position >= attempt->progress_position + LEAST_PROGRESS) {
        attempt->progress_position = attempt->position;
        attempt->progressed_at = now;
        if (get->done > attempt->done_before && get->object->is_known)
            get->object->endpoint->progressed_at = now;
    } else if (now > attempt->progressed_at + get->object->endpoint->timeout) {
        tl_set_action(attempt, TL_ACTION_RETRY, TL_ERROR_IO,
                      "the server stalls for longer than TENSORLIFT_TIMEOUT");
        finish_attempt(transfer);
    }
}

void tl_transfer_assign(tl_transfer *transfer, tl_get *get) {
    transfer->get = get;
    transfer->backoff = (tl_backoff){.submitted_at = tl_sys_now()};
    seek(transfer, 0);
    begin_chain(transfer, false);
}

bool tl_transfer_can_resume(const tl_transfer *transfer, const tl_get *get) {
    const tl_attempt *paused = &transfer->attempt;
    return paused->object == get->object && get->object->ignores_ranges && get->offset > 0 &&
           paused->position <= get->offset && paused->response.end >= get->offset + get->size;
}

/* A pair is offered in a request for one byte, which is not kept. */
static tl_header_text plan_rdma(tl_transfer *transfer) {
    tl_attempt *attempt = &transfer->attempt;
    tl_rdma_client *rdma_client = transfer->rdma_client;
    tl_header_text line = {""};
    if (!transfer->get->wants_rdma || attempt->object->rdma[0] == '\0')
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
    const tl_attempt *attempt = &transfer->attempt;
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, attempt->first, attempt->end - 1);
    tl_request_summary summary = {attempt->is_head ? "HEAD" : "GET",
                                  .range = attempt->is_head ? NULL : range};
    if (!tl_prepare_request(request, summary, extra_header, transfer->get->cancel_check))
        return false;
    request->curl->set(request->easy, TL_CURLOPT_HEADERFUNCTION, on_header);
    request->curl->set(request->easy, TL_CURLOPT_HEADERDATA, transfer);
    request->curl->set(request->easy, TL_CURLOPT_WRITEFUNCTION, on_body);
    request->curl->set(request->easy, TL_CURLOPT_WRITEDATA, transfer);
    return request->curl->add(transfer->multi, request->easy) == 0;
}

void tl_transfer_start(tl_transfer *transfer) {
    tl_attempt *attempt = &transfer->attempt;
    tl_get *get = transfer->get;
    transfer->state = TL_TRANSFER_ACTIVE;
    if (tl_transfer_can_resume(transfer, get)) {
        attempt->progressed_at = tl_sys_now();
        attempt->done_before = 0;
        unsigned result = transfer->request.curl->pause(transfer->request.easy, TL_CURLPAUSE_CONT);
        if (result != 0)
            tl_transfer_end_request(transfer, TL_CURLE_RECV_ERROR);
        return;
    }
    tl_transfer_detach(transfer);
    *attempt = (tl_attempt){get->object, get->offset + get->done, get->offset + get->size,
                            .done_before = get->done};
    attempt->is_head = get->object->endpoint->provider->binds_redirects &&
                       transfer->request.location->is_same_origin && !get->object->is_direct;
    tl_header_text line = plan_rdma(transfer);
    bool is_sent = send_request(transfer, line.text);
    attempt->progressed_at = tl_sys_now(); /* Renewing the credentials may have taken a while. */
    if (!is_sent)
        tl_transfer_end_request(transfer, TL_CURLE_OUT_OF_MEMORY);
}
