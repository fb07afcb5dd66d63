/* Answering one request, on its connection's thread. */
#ifndef TL_SERVE_REPLY_H
#define TL_SERVE_REPLY_H

#include "serve/state.h"

/* For libmicrohttpd. It leaves the tl_connection in `*request`. */
unsigned tl_on_request(void *server, tl_mhd_connection *mhd_connection, const char *path,
                       const char *method, const char *version, const char *upload,
                       size_t *upload_size, void **request);

#endif
