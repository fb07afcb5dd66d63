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
typedef struct tl_guest {
    struct tl_guest *next;
    struct tl_guest **link; /* The pointer that leads to it. */
    int socket;
    _Atomic uint64_t idle_since; /* UINT64_MAX during a request, and once it is put out. */
    tl_visit visit;
    tl_download download; /* The gate's lock guards it. */
} tl_guest;

typedef struct tl_gate {
    const tl_mhd *mhd;
    tl_mhd_daemon *daemon;
    int listener;
    uint64_t idle_timeout; /* In nanoseconds. */
    size_t limit;
    tl_crew crew;
    atomic_bool is_closing;
    atomic_bool has_queue;
    pthread_mutex_t lock; /* Guards all below. */
    pthread_cond_t changed;
    tl_guest *guests;
    size_t count;
    size_t arrivals;
    uint64_t checked_at; /* The downloads. */
} tl_gate;

/* The fields up to `limit` are set, and the socket listens. */
tl_status tl_gate_open(tl_gate *gate, tl_error *error);

/* It stops the listening, in any forked child too. */
void tl_gate_close(tl_gate *gate);

/* Returns NULL when memory runs out. */
tl_guest *tl_gate_enter(tl_gate *gate, int socket);

/* Takes over the open file that a connection is about to send, and ends the connection if that
 * download fails. With NULL, the connection sends none any more. */
void tl_gate_set_download(tl_gate *gate, tl_guest *guest, const tl_file *file);

/* Before the socket is closed. It frees the guest. */
void tl_gate_leave(tl_gate *gate, tl_guest *guest);

#endif
