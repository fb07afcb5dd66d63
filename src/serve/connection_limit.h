/* Letting connections in, up to a limit. Beyond it they wait in the kernel's queue, in order, while
 * the idle ones are put out and the busy ones are closed after their answers. libmicrohttpd alone
 * would cut the newcomers, and leave the seats to whoever came first. */
#ifndef TL_SERVE_CONNECTION_LIMIT_H
#define TL_SERVE_CONNECTION_LIMIT_H

#include "driver/microhttpd.h"
#include "os/thread_group.h"
#include "serve/download.h"
#include "serve/rdma_server.h"

/* One connection. */
typedef struct tl_connection {
    struct tl_connection *next;
    struct tl_connection **link; /* The pointer that leads to it. */
    int socket;
    _Atomic uint64_t idle_since; /* UINT64_MAX during a request, and once it is put out. */
    tl_rdma_binding binding;
    tl_download download; /* The connection limit's lock guards it. */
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
