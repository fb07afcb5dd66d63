/* Accepting connections, up to a limit. Beyond it they wait in the kernel's queue, in order, while
 * the idle ones are closed, and the busy ones after their answers. libmicrohttpd alone would refuse
 * the new ones, and keep whichever came first. */
#ifndef TL_SERVE_CONNECTION_LIMIT_H
#define TL_SERVE_CONNECTION_LIMIT_H

#include "driver/microhttpd.h"
#include "os/file.h"
#include "os/thread_group.h"
#include "serve/rdma_server.h"

typedef struct tl_connection {
    struct tl_connection *next;
    struct tl_connection **link; /* The pointer that leads to it. */
    int socket;
    _Atomic uint64_t idle_since; /* UINT64_MAX during a request, and once it is shut down. */
    tl_served_pair *pair;
    /* The local file that it is sending, or a closed one. The limit's lock guards these two. */
    tl_file download;
    uint64_t download_started_at;
} tl_connection;

typedef struct tl_connection_limit {
    const tl_mhd *mhd;
    tl_mhd_daemon *daemon;
    int listener;
    uint64_t idle_timeout; /* In nanoseconds. */
    size_t most_connections;
    tl_thread_group thread_group;
    atomic_bool is_closing;
    atomic_bool has_queue;
    pthread_mutex_t lock; /* Guards all below. */
    pthread_cond_t changed;
    tl_connection *connections;
    size_t count;
    size_t added_count;
    uint64_t checked_at; /* The downloads. */
} tl_connection_limit;

/* The fields up to `most_connections` are set, and the socket listens. */
tl_status tl_connection_limit_open(tl_connection_limit *limit, tl_error *error);

/* It stops the listening, in any forked child too. */
void tl_connection_limit_close(tl_connection_limit *limit);

/* Returns NULL when memory runs out. */
tl_connection *tl_connection_limit_add(tl_connection_limit *limit, int socket);

/* Takes over the open file that a connection is about to send, and ends the connection if that
 * download fails. With NULL, the connection sends none any more. */
void tl_connection_limit_set_download(tl_connection_limit *limit, tl_connection *connection,
                                      const tl_file *file);

/* Before the socket is closed. It frees the connection. */
void tl_connection_limit_remove(tl_connection_limit *limit, tl_connection *connection);

#endif
