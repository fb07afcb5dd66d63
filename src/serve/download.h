/* A local file that libmicrohttpd is sending. It takes a sendfile that ends early for a reason to
 * try again at once, for ever, and has no hook there. So another thread has to end the connection.
 */
#ifndef TL_SERVE_DOWNLOAD_H
#define TL_SERVE_DOWNLOAD_H

#include "os/file.h"

typedef struct tl_download {
    tl_file file; /* Closed while nothing is being sent. */
    uint64_t started_at;
} tl_download;

/* Whether the file has changed, or the socket has sent nothing for `timeout` nanoseconds. The
 * latter finds a mount that gives fewer bytes than it claims. */
bool tl_download_has_failed(const tl_download *download, int socket, uint64_t timeout);

#endif
