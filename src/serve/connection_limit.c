#include "serve/connection_limit.h"

#include <poll.h>

#include "base/heap.h"
#include "os/system.h"

#define PAUSE (TL_SECOND / 20)
#define GRACE (TL_SECOND / 2) /* A connection is not put out before it could send a request. */

/* The lock is held. */
static void pause_briefly(tl_connection_limit *connection_limit) {
    uint64_t due = tl_sys_now() + PAUSE;
    pthread_cond_clockwait(&connection_limit->changed, &connection_limit->lock, CLOCK_MONOTONIC,
                           &(struct timespec){(time_t)(due / TL_SECOND), (long)(due % TL_SECOND)});
}

static void put_out_idlest(tl_connection_limit *connection_limit) {
    tl_connection *idlest = NULL;
    uint64_t since = tl_sys_now() - GRACE;
    for (tl_connection *connection = connection_limit->connections; connection;
         connection = connection->next) {
        uint64_t own = connection->idle_since;
        idlest = own < since ? connection : idlest;
        since = tl_min(own, since);
    }
    if (idlest && atomic_compare_exchange_strong(&idlest->idle_since, &since, UINT64_MAX))
        shutdown(idlest->socket, SHUT_RDWR);
}

/* The lock is held. */
static void end_failed_downloads(tl_connection_limit *connection_limit) {
    uint64_t now = tl_sys_now();
    if (now - connection_limit->checked_at < PAUSE)
        return;
    connection_limit->checked_at = now;
    for (const tl_connection *connection = connection_limit->connections; connection;
         connection = connection->next) {
        if (tl_download_has_failed(&connection->download, connection->socket,
                                   connection_limit->idle_timeout))
            shutdown(connection->socket, SHUT_RDWR);
    }
}

static void admit(tl_connection_limit *connection_limit) {
    pthread_mutex_lock(&connection_limit->lock);
    while (connection_limit->count >= connection_limit->limit && !connection_limit->is_closing) {
        connection_limit->has_queue = true;
        put_out_idlest(connection_limit);
        end_failed_downloads(connection_limit);
        pause_briefly(connection_limit);
    }
    size_t arrivals = connection_limit->arrivals;
    pthread_mutex_unlock(&connection_limit->lock);

    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    struct sockaddr *peer = (struct sockaddr *)&address;
    int socket = accept4(connection_limit->listener, peer, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket >= 0)
        connection_limit->mhd->add_connection(connection_limit->daemon, socket, peer, size);

    /* It counts once the daemon has taken it. After a failure, this is a rest before the next try.
     */
    pthread_mutex_lock(&connection_limit->lock);
    for (int i = 0;
         i < 20 && connection_limit->arrivals == arrivals && !connection_limit->is_closing; i++)
        pause_briefly(connection_limit);
    pthread_mutex_unlock(&connection_limit->lock);
}

static void *keep(void *argument) {
    tl_connection_limit *connection_limit = argument;
    while (!connection_limit->is_closing) {
        struct pollfd queue = {.fd = connection_limit->listener, .events = POLLIN};
        if (poll(&queue, 1, connection_limit->has_queue ? 0 : 200) > 0)
            admit(connection_limit);
        else
            connection_limit->has_queue = false;
        pthread_mutex_lock(&connection_limit->lock);
        end_failed_downloads(connection_limit);
        pthread_mutex_unlock(&connection_limit->lock);
    }
    return NULL;
}

tl_status tl_connection_limit_open(tl_connection_limit *connection_limit, tl_error *error) {
    return tl_thread_group_start(&connection_limit->thread_group, 1, keep, connection_limit, error);
}

void tl_connection_limit_close(tl_connection_limit *connection_limit) {
    connection_limit->is_closing = true;
    if (connection_limit->listener >= 0)
        shutdown(connection_limit->listener, SHUT_RDWR);
    tl_thread_group_join(&connection_limit->thread_group);
}

tl_connection *tl_connection_limit_enter(tl_connection_limit *connection_limit, int socket) {
    tl_connection *connection = tl_allocate(1, sizeof *connection);
    if (!connection)
        return NULL;
    pthread_mutex_lock(&connection_limit->lock);
    *connection =
        (tl_connection){connection_limit->connections, &connection_limit->connections, socket,
                        .idle_since = tl_sys_now(), .download.file.descriptor = -1};
    if (connection->next)
        connection->next->link = &connection->next;
    connection_limit->connections = connection;
    connection_limit->count++;
    connection_limit->arrivals++;
    pthread_cond_signal(&connection_limit->changed);
    pthread_mutex_unlock(&connection_limit->lock);
    return connection;
}

void tl_connection_limit_set_download(tl_connection_limit *connection_limit,
                                      tl_connection *connection, const tl_file *file) {
    pthread_mutex_lock(&connection_limit->lock);
    tl_file previous = connection->download.file;
    connection->download = (tl_download){file ? *file : (tl_file){.descriptor = -1}, tl_sys_now()};
    pthread_mutex_unlock(&connection_limit->lock);
    tl_file_close(&previous);
}

void tl_connection_limit_leave(tl_connection_limit *connection_limit, tl_connection *connection) {
    pthread_mutex_lock(&connection_limit->lock);
    *connection->link = connection->next;
    if (connection->next)
        connection->next->link = connection->link;
    connection_limit->count--;
    pthread_cond_signal(&connection_limit->changed);
    pthread_mutex_unlock(&connection_limit->lock);
    tl_file_close(&connection->download.file);
    free(connection);
}
