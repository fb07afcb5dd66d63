#include "serve/connection_limit.h"

#include <poll.h>

#include "base/heap.h"
#include "os/system.h"

#define PAUSE (TL_SECOND / 20)
#define GRACE (TL_SECOND / 2) /* A connection is not put out before it could send a request. */

/* The lock is held. */
static void pause_briefly(tl_gate *gate) {
    uint64_t due = tl_sys_now() + PAUSE;
    pthread_cond_clockwait(&gate->changed, &gate->lock, CLOCK_MONOTONIC,
                           &(struct timespec){(time_t)(due / TL_SECOND), (long)(due % TL_SECOND)});
}

static void put_out_idlest(tl_gate *gate) {
    tl_guest *idlest = NULL;
    uint64_t since = tl_sys_now() - GRACE;
    for (tl_guest *guest = gate->guests; guest; guest = guest->next) {
        uint64_t own = guest->idle_since;
        idlest = own < since ? guest : idlest;
        since = tl_min(own, since);
    }
    if (idlest && atomic_compare_exchange_strong(&idlest->idle_since, &since, UINT64_MAX))
        shutdown(idlest->socket, SHUT_RDWR);
}

/* The lock is held. */
static void end_failed_downloads(tl_gate *gate) {
    uint64_t now = tl_sys_now();
    if (now - gate->checked_at < PAUSE)
        return;
    gate->checked_at = now;
    for (const tl_guest *guest = gate->guests; guest; guest = guest->next) {
        if (tl_download_has_failed(&guest->download, guest->socket, gate->idle_timeout))
            shutdown(guest->socket, SHUT_RDWR);
    }
}

static void admit(tl_gate *gate) {
    pthread_mutex_lock(&gate->lock);
    while (gate->count >= gate->limit && !gate->is_closing) {
        gate->has_queue = true;
        put_out_idlest(gate);
        end_failed_downloads(gate);
        pause_briefly(gate);
    }
    size_t arrivals = gate->arrivals;
    pthread_mutex_unlock(&gate->lock);

    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    struct sockaddr *peer = (struct sockaddr *)&address;
    int socket = accept4(gate->listener, peer, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket >= 0)
        gate->mhd->add_connection(gate->daemon, socket, peer, size);

    /* It counts once the daemon has taken it. After a failure, this is a rest before the next try.
     */
    pthread_mutex_lock(&gate->lock);
    for (int i = 0; i < 20 && gate->arrivals == arrivals && !gate->is_closing; i++)
        pause_briefly(gate);
    pthread_mutex_unlock(&gate->lock);
}

static void *keep(void *argument) {
    tl_gate *gate = argument;
    while (!gate->is_closing) {
        struct pollfd queue = {.fd = gate->listener, .events = POLLIN};
        if (poll(&queue, 1, gate->has_queue ? 0 : 200) > 0)
            admit(gate);
        else
            gate->has_queue = false;
        pthread_mutex_lock(&gate->lock);
        end_failed_downloads(gate);
        pthread_mutex_unlock(&gate->lock);
    }
    return NULL;
}

tl_status tl_gate_open(tl_gate *gate, tl_error *error) {
    return tl_crew_start(&gate->crew, 1, keep, gate, error);
}

void tl_gate_close(tl_gate *gate) {
    gate->is_closing = true;
    if (gate->listener >= 0)
        shutdown(gate->listener, SHUT_RDWR);
    tl_crew_join(&gate->crew);
}

tl_guest *tl_gate_enter(tl_gate *gate, int socket) {
    tl_guest *guest = tl_allocate(1, sizeof *guest);
    if (!guest)
        return NULL;
    pthread_mutex_lock(&gate->lock);
    *guest = (tl_guest){gate->guests, &gate->guests, socket, .idle_since = tl_sys_now(),
                        .download.file.descriptor = -1};
    if (guest->next)
        guest->next->link = &guest->next;
    gate->guests = guest;
    gate->count++;
    gate->arrivals++;
    pthread_cond_signal(&gate->changed);
    pthread_mutex_unlock(&gate->lock);
    return guest;
}

void tl_gate_set_download(tl_gate *gate, tl_guest *guest, const tl_file *file) {
    pthread_mutex_lock(&gate->lock);
    tl_file previous = guest->download.file;
    guest->download = (tl_download){file ? *file : (tl_file){.descriptor = -1}, tl_sys_now()};
    pthread_mutex_unlock(&gate->lock);
    tl_file_close(&previous);
}

void tl_gate_leave(tl_gate *gate, tl_guest *guest) {
    pthread_mutex_lock(&gate->lock);
    *guest->link = guest->next;
    if (guest->next)
        guest->next->link = guest->link;
    gate->count--;
    pthread_cond_signal(&gate->changed);
    pthread_mutex_unlock(&gate->lock);
    tl_file_close(&guest->download.file);
    free(guest);
}
