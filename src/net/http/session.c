#include "net/http/session.h"

#include "base/error.h"
#include "base/heap.h"
#include "net/http/transfer.h"
#include "os/system.h"

enum {
    TICK_MS = 25, /* The longest that a cancel, or the end of a backoff, goes unnoticed. */
    MOST_CONNECTIONS = 1024,
};

struct tl_session {
    tl_endpoint *endpoint;
    pid_t process;
    tl_curl_multi *multi;
    tl_rdma_client rdma_client;
    tl_transfer **transfers;
    size_t count;
    size_t capacity;
    /* The most requests at once. It shrinks to what a server has shown that it takes, and grows by
     * one with each windowful that comes back. */
    size_t window;
    size_t successes;
    bool has_failed;
    bool is_call_over; /* These two are for the handle of a call. */
    unsigned call_result;
};

static void destroy(tl_session *session) {
    /* A forked child must not say goodbye on its parent's connections. */
    if (!session || session->process != tl_sys_process())
        return;
    const tl_curl *curl = session->endpoint->curl;
    tl_rdma_client_close(&session->rdma_client);
    for (size_t i = 0; i < session->count; i++) {
        tl_transfer *transfer = session->transfers[i];
        tl_transfer_detach(transfer);
        curl->destroy_easy(transfer->request.easy);
        curl->destroy_list(transfer->request.headers);
        free(transfer->request.redirect);
        free(transfer);
    }
    curl->destroy_multi(session->multi);
    free(session->transfers);
    free(session);
}

void tl_endpoint_close_connections(tl_endpoint *endpoint) {
    for (size_t i = 0; endpoint && i < TL_MOST_SESSIONS; i++)
        destroy(atomic_exchange(&endpoint->idle[i], NULL));
}

tl_session *tl_session_take(tl_endpoint *endpoint) {
    for (size_t i = 0; i < TL_MOST_SESSIONS; i++) {
        tl_session *idle = endpoint->idle[i] ? atomic_exchange(&endpoint->idle[i], NULL) : NULL;
        if (idle && idle->process == tl_sys_process())
            return idle;
    }
    tl_session *session = tl_allocate(1, sizeof *session);
    if (!session)
        return NULL;
    *session = (tl_session){endpoint, tl_sys_process(), endpoint->curl->create_multi(),
                            .window = MOST_CONNECTIONS};
    /* Where the multi handle owns the threads that look names up, a cancel would wait for them. */
    if (session->multi)
        endpoint->curl->set_multi(session->multi, TL_NEWER_CURLMOPT_QUICK_EXIT, 1L);
    if (session->multi && endpoint->curl->set_multi(session->multi, TL_CURLMOPT_MAXCONNECTS,
                                                    (long)MOST_CONNECTIONS) == 0)
        return session;
    destroy(session);
    return NULL;
}

void tl_session_give_back(tl_session *session) {
    if (session && session->rdma_client.state != TL_RDMA_CLIENT_READY)
        tl_rdma_client_close(&session->rdma_client);
    for (size_t i = 0; session && !session->has_failed && i < TL_MOST_SESSIONS; i++) {
        if (atomic_compare_exchange_strong(&session->endpoint->idle[i], &(tl_session *){NULL},
                                           session))
            return;
    }
    destroy(session);
}

static tl_transfer *add_transfer(tl_session *session) {
    const tl_curl *curl = session->endpoint->curl;
    if (session->count == session->capacity) {
        tl_transfer **grown = tl_grow(session->transfers, &session->capacity, sizeof *grown);
        if (!grown)
            return NULL;
        session->transfers = grown;
    }
    tl_transfer *transfer = tl_allocate(1, sizeof *transfer);
    tl_curl_easy *easy = transfer ? curl->create_easy() : NULL;
    if (!easy) {
        free(transfer);
        return NULL;
    }
    *transfer = (tl_transfer){session->multi, &session->rdma_client, session->count,
                              .request = {curl, .easy = easy}};
    return session->transfers[session->count++] = transfer;
}

static tl_transfer *choose_transfer(tl_session *session, const tl_get *get) {
    tl_transfer *chosen = NULL;
    for (size_t i = 0; i < session->count; i++) {
        tl_transfer *transfer = session->transfers[i];
        if (transfer->state == TL_TRANSFER_IDLE &&
            (!chosen || tl_transfer_can_resume(transfer, get)))
            chosen = transfer;
    }
    return chosen ? chosen : add_transfer(session);
}

bool tl_session_submit(tl_session **session, tl_get *get) {
    if (!*session)
        *session = tl_session_take(get->object->endpoint);
    tl_transfer *transfer = *session ? choose_transfer(*session, get) : NULL;
    get->status = transfer ? TL_OK : tl_fail_memory(get->error);
    if (transfer)
        tl_transfer_assign(transfer, get);
    return transfer != NULL;
}

/* Returns the transfer in that state that was submitted first, among those that are due. */
static tl_transfer *oldest(const tl_session *session, tl_transfer_state state, uint64_t now) {
    tl_transfer *found = NULL;
    for (size_t i = 0; i < session->count; i++) {
        tl_transfer *transfer = session->transfers[i];
        if (transfer->state == state && transfer->backoff.due_at <= now &&
            (!found || transfer->backoff.submitted_at < found->backoff.submitted_at))
            found = transfer;
    }
    return found;
}

/* Returns how many requests are going. */
static size_t fit_window(tl_session *session) {
    size_t active = 0;
    bool has_new_failure = false;
    for (size_t i = 0; i < session->count; i++) {
        active += session->transfers[i]->state == TL_TRANSFER_ACTIVE;
        has_new_failure |= session->transfers[i]->has_new_failure;
        session->transfers[i]->has_new_failure = false;
    }
    if (has_new_failure) {
        /* Our own idle connections may be what fills the server. */
        tl_endpoint_close_connections(session->endpoint);
        session->window = tl_max(active, 1);
        session->successes = 0;
    } else if (session->successes >= session->window) {
        session->window++;
        session->successes = 0;
    }
    return active;
}

static void start_due(tl_session *session) {
    size_t active = fit_window(session);
    tl_rdma_client *rdma_client = &session->rdma_client;
    if (rdma_client->state == TL_RDMA_CLIENT_STALE && active == 0)
        tl_rdma_client_close(rdma_client);
    for (; active < session->window; active++) {
        tl_transfer *next = oldest(session, TL_TRANSFER_WAITING, tl_sys_now());
        if (!next || rdma_client->state == TL_RDMA_CLIENT_PAIRING ||
            rdma_client->state == TL_RDMA_CLIENT_STALE)
            return;
        tl_transfer_start(next);
    }
}

static void end_request(tl_session *session, const tl_curl_easy *easy, unsigned result) {
    for (size_t i = 0; i < session->count; i++) {
        if (session->transfers[i]->request.easy == easy) {
            tl_transfer_end_request(session->transfers[i], result);
            return;
        }
    }
    session->is_call_over = true;
    session->call_result = result;
}

static void advance(tl_session *session) {
    const tl_curl *curl = session->endpoint->curl;
    int count = 0;
    start_due(session);
    /* Taken first, so that the time spent on some connections is no stall of the others. */
    uint64_t now = tl_sys_now();
    curl->perform(session->multi, &count);
    for (tl_curl_message *message; (message = curl->read_message(session->multi, &count));) {
        tl_curl_message copy = *message;
        if (copy.kind == TL_CURLMSG_DONE)
            end_request(session, copy.easy, copy.data.result);
    }
    for (size_t i = 0; i < session->count; i++) {
        tl_transfer *transfer = session->transfers[i];
        if (transfer->state == TL_TRANSFER_WAITING || transfer->state == TL_TRANSFER_ACTIVE)
            tl_transfer_check_progress(transfer, now);
    }
    start_due(session);
}

static tl_get *release_get(tl_session *session, tl_transfer *transfer) {
    tl_get *get = transfer->get;
    get->rdma_refusal = get->wants_rdma ? session->rdma_client.refusal : NULL;
    session->has_failed |= get->status != TL_OK && get->status != TL_ERROR_NOT_FOUND;
    session->successes++;
    transfer->state = TL_TRANSFER_IDLE;
    transfer->get = NULL;
    return get;
}

tl_get *tl_session_reap(tl_session *session, bool wait) {
    for (bool is_first = true;; is_first = false) {
        tl_transfer *done = oldest(session, TL_TRANSFER_DONE, UINT64_MAX);
        if (done)
            return release_get(session, done);
        if (!is_first && !wait)
            return NULL;
        if (!is_first)
            session->endpoint->curl->poll(session->multi, NULL, 0, TICK_MS, NULL);
        advance(session);
    }
}

bool tl_session_perform(tl_session *session, tl_curl_easy *easy, tl_cancel_check check,
                        unsigned *result) {
    const tl_curl *curl = session->endpoint->curl;
    session->is_call_over = curl->add(session->multi, easy) != 0;
    session->call_result = TL_CURLE_OUT_OF_MEMORY;
    for (advance(session); !session->is_call_over && !tl_is_cancelled(check); advance(session))
        curl->poll(session->multi, NULL, 0, TICK_MS, NULL);
    curl->remove(session->multi, easy);
    *result = session->call_result;
    return session->is_call_over;
}
