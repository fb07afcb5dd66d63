/* Serving a model's files over HTTP, and to clients that can take it over RDMA. */
#ifndef TENSORLIFT_SERVE_H
#define TENSORLIFT_SERVE_H

#include <tensorlift/model.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It has threads of its own, which a forked child does not get. */
typedef struct tl_server tl_server;

/* Nothing that these point to is needed once tl_serve() returns. */
typedef struct tl_serve_options {
    size_t struct_size;
    /* "HOST:PORT" or "[IPv6]:PORT". Port 0 picks a free one. The default is "127.0.0.1:0". */
    const char *listen;
    /* What clients must send as a bearer token. The default is TENSORLIFT_TOKEN. Without one, any
     * address but loopback is refused, unless `allow_anonymous` is set. */
    const char *token;
    bool allow_anonymous;
    bool resident; /* Read the files into memory first, and serve them from there. */
    bool rdma;
    const char *tls_certificate; /* Paths of PEM files. Both or neither. */
    const char *tls_key;
    size_t max_connections;        /* More wait. The default is 2048, or what descriptors allow. */
    size_t idle_seconds;           /* After which a connection is closed. The default is 30. */
    tl_progress_callback progress; /* Of reading the files into memory. */
    void *progress_context;
    bool companions; /* Serve the config, the tokenizer and the like too, and list the folders. */
    tl_warning_callback on_warning; /* Hears of companions that are left out. */
    void *warning_context;
} tl_serve_options;

/* Returns once it listens. The model may be closed afterwards. Of a published folder, it serves all
 * versions as they come. */
tl_status tl_serve(const tl_model *model, const tl_serve_options *options, tl_server **server,
                   tl_error *error);

/* A URL that opens as the model. It lives as long as the server. */
const char *tl_server_url(const tl_server *server);

/* Returns why a server that was asked for RDMA serves HTTP alone, or NULL. The text is static. */
const char *tl_server_fallback(const tl_server *server);

/* Cuts the connections, and returns when the threads have gone. */
void tl_server_close(tl_server *server);

#ifdef __cplusplus
}
#endif

#endif
