#include "serve/connection_limit.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "base/heap.h"
#include "os/condition.h"

#define PAUSE (TL_SECOND / 20)
#define GRACE (TL_SECOND / 2) /* A connection is not closed before it could send a request. */

/* The lock is held. */
static void pause_briefly(tl_connection_limit *limit) {
    tl_condition_wait_until(&limit->changed, &limit->lock, tl_sys_now() + PAUSE);
}

static void close_longest_idle(tl_connection_limit *limit) {
    tl_connection *oldest = NULL;
    uint64_t since = tl_sys_now() - GRACE;
    for (tl_connection *connection = limit->connections; connection;
         connection = connection->next) {
        uint64_t own = connection->idle_since;
        oldest = own < since ? connection : oldest;
        since = tl_min(own, since);
    }
    if (oldest && atomic_compare_exchange_strong(&oldest->idle_since, &since, UINT64_MAX))
        shutdown(oldest->socket, SHUT_RDWR);
}

/* This finds a mount that gives fewer bytes than it claims. */
static bool has_stalled(const tl_connection *connection, uint64_t timeout) {
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    return tl_sys_now() - connection->download_started_at > timeout &&
           getsockopt(connection->socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           info.tcpi_last_data_sent * (TL_SECOND / 1000) > timeout;
}

/* libmicrohttpd takes a sendfile that ends early for a reason to try again at once, for ever, and
 * has no hook there. So this thread has to end the connection. The lock is held. */
static void end_failed_downloads(tl_connection_limit *limit) {
    uint64_t now = tl_sys_now();
    if (now - limit->checked_at < PAUSE)
        return;
    limit->checked_at = now;
    for (const tl_connection *connection = limit->connections; connection;
         connection = connection->next) {
        if (connection->download.descriptor >= 0 &&
            (tl_file_check(&connection->download, NULL) == TL_ERROR_CHANGED ||
             has_stalled(connection, limit->idle_timeout)))
            shutdown(connection->socket, SHUT_RDWR);
    }
}

static void accept_one(tl_connection_limit *limit) {
    pthread_mutex_lock(&limit->lock);
    while (limit->count >= limit->most_connections && !limit->is_closing) {
        limit->has_queue = true;
        close_longest_idle(limit);
        end_failed_downloads(limit);
        pause_briefly(limit);
    }
    size_t added_count = limit->added_count;
    pthread_mutex_unlock(&limit->lock);

    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    struct sockaddr *client = (struct sockaddr *)&address;
    int socket = accept4(limit->listener, client, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket >= 0)
        limit->mhd->add_connection(limit->daemon, socket, client, size);

    /* It counts once the daemon has taken it. After a failure, this delays the next try. */
    pthread_mutex_lock(&limit->lock);
    for (int i = 0; i < 20 && limit->added_count == added_count && !limit->is_closing; i++)
        pause_briefly(limit);
    pthread_mutex_unlock(&limit->lock);
}

static void *accept_connections(void *argument) {
    tl_connection_limit *limit = argument;
    while (!limit->is_closing) {
        struct pollfd queue = {.fd = limit->listener, .events = POLLIN};
        if (poll(&queue, 1, limit->has_queue ? 0 : 200) > 0)
            accept_one(limit);
        else
            limit->has_queue = false;
        pthread_mutex_lock(&limit->lock);
        end_failed_downloads(limit);
        pthread_mutex_unlock(&limit->lock);
    }
    return NULL;
}

tl_status tl_connection_limit_open(tl_connection_limit *limit, tl_error *error) {
    return tl_thread_group_start(&limit->thread_group, 1, accept_connections, limit, error);
}

void tl_connection_limit_close(tl_connection_limit *limit) {
    limit->is_closing = true;
    if (limit->listener >= 0)
        shutdown(limit->listener, SHUT_RDWR);
    tl_thread_group_join(&limit->thread_group);
}

tl_connection *tl_connection_limit_add(tl_connection_limit *limit, int socket) {
    tl_connection *connection = tl_allocate(1, sizeof *connection);
    if (!connection)
        return NULL;
    pthread_mutex_lock(&limit->lock);
    *connection = (tl_connection){limit->connections, &limit->connections, socket,
                                  .idle_since = tl_sys_now(), .download.descriptor = -1};
    if (connection->next)
        connection->next->link = &connection->next;
    limit->connections = connection;
    limit->count++;
    limit->added_count++;
    pthread_cond_signal(&limit->changed);
    pthread_mutex_unlock(&limit->lock);
    return connection;
}

void tl_connection_limit_set_download(tl_connection_limit *limit, tl_connection *connection,
                                      const tl_file *file) {
    pthread_mutex_lock(&limit->lock);
    tl_file previous = connection->download;
    connection->download = file ? *file : (tl_file){.descriptor = -1};
    connection->download_started_at = tl_sys_now();
    pthread_mutex_unlock(&limit->lock);
    tl_file_close(&previous);
}

void tl_connection_limit_remove(tl_connection_limit *limit, tl_connection *connection) {
    pthread_mutex_lock(&limit->lock);
    *connection->link = connection->next;
    if (connection->next)
        connection->next->link = connection->link;
    limit->count--;
    pthread_cond_signal(&limit->changed);
    pthread_mutex_unlock(&limit->lock);
    tl_file_close(&connection->download);
    free(connection);
}
