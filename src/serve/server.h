/* A running server. server.c starts and stops it, and reply.c answers its requests. */
#ifndef TL_SERVE_SERVER_H
#define TL_SERVE_SERVER_H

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
    char token_digest[TL_SHA256_DIGITS + 1]; /* Empty if anyone may ask. */
    char *certificate;
    char *key;
    char url[400];
    atomic_bool upstream_has_changed; /* Of a remote model that it relays. */
};

/* Cancels a read from a remote model when the server closes. */
tl_cancel_check tl_server_cancel_check(tl_server *server);

/* Comparing digests takes a time that says nothing of the token. */
tl_status tl_digest_token(tl_text token, char *digest, tl_error *error);

/* For libmicrohttpd, with the server as their context. */
unsigned tl_on_request(void *server, tl_mhd_connection *mhd_connection, const char *path,
                       const char *method, const char *version, const char *upload,
                       size_t *upload_size, void **request);
void tl_on_connection(void *server, tl_mhd_connection *mhd_connection, void **connection,
                      unsigned event);
void tl_on_completion(void *server, tl_mhd_connection *mhd_connection, void **request,
                      unsigned cause);

#endif
