/* A running server. server.c starts and stops it, and reply.c answers its requests. */
#ifndef TL_SERVE_STATE_H
#define TL_SERVE_STATE_H

#include "base/sha256.h"
#include "serve/connection_limit.h"
#include "serve/listener.h"

struct tl_server {
    const tl_mhd *mhd;
    pid_t process;
    tl_listener listener;
    tl_connection_limit connection_limit;
    tl_file_table file_table;
    tl_rdma_server rdma_server;
    tl_canceller canceller; /* Ends reads from a remote model when the server closes. */
    /* Empty if anyone may ask. Comparing digests takes a time that says nothing of the token. */
    char token_digest[TL_SHA256_DIGITS + 1];
    char *certificate;
    char *key;
    char url[400];
    atomic_bool upstream_has_changed; /* Of a remote model that it relays. */
};

#endif
