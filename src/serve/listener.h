/* The socket that a server listens on. */
#ifndef TL_SERVE_LISTENER_H
#define TL_SERVE_LISTENER_H

#include <stdbool.h>

#include <tensorlift/error.h>

typedef struct tl_listener {
    int descriptor;
    char authority[320]; /* "host:port", as a client would name it. */
} tl_listener;

/* Binds "HOST:PORT" without listening yet. Unless `may_be_public`, only loopback will do. */
tl_status tl_listener_bind(tl_listener *listener, const char *address, bool may_be_public,
                           tl_error *error);

#endif
