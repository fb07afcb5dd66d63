/* Ranged requests, many at once on each thread. The work is in src/remote/. */
#include <errno.h>

#include "base/heap.h"
#include "net/http/session.h"
#include "source/engine.h"

struct tl_queue {
    /* Held only while reads are going, so that an idle thread keeps no connection from the others.
     */
    tl_session *session;
    size_t going;
};

static int open_queue(size_t depth, tl_queue **queue) {
    (void)depth;
    *queue = tl_allocate_zeroed(1, sizeof **queue);
    return *queue ? 0 : -ENOMEM;
}

static bool submit(tl_queue *queue, tl_read *read) {
    read->fetch.offset = read->offset;
    read->fetch.size = read->needed;
    read->fetch.vectors = read->vectors;
    read->fetch.wants_rdma = true;
    bool is_going = tl_session_submit(&queue->session, &read->fetch);
    queue->going += is_going;
    return !is_going;
}

static tl_read *reap(tl_queue *queue, bool wait) {
    tl_fetch *fetch = tl_session_reap(queue->session, wait);
    if (fetch && --queue->going == 0) {
        tl_session_give_back(queue->session);
        queue->session = NULL;
    }
    return fetch ? (tl_read *)(void *)((char *)fetch - offsetof(tl_read, fetch)) : NULL;
}

static void close_queue(tl_queue *queue) {
    tl_session_give_back(queue->session);
    free(queue);
}

const tl_engine_ops tl_http_engine = {submit, open_queue, reap, close_queue};
