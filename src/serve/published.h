/* The files of a published folder, which come and go while the server runs. */
#ifndef TL_SERVE_PUBLISHED_H
#define TL_SERVE_PUBLISHED_H

#include "serve/listing.h"

/* One of them, for one request. It must not move. */
typedef struct tl_published_file {
    tl_served_file served;
    tl_shard shard;
} tl_published_file;

/* `path` is a request's, decoded. It is TL_ERROR_NOT_FOUND unless a publisher gives its files such
 * a name, and no link is on the way. Close the file after a failure too. */
tl_status tl_published_file_open(tl_published_file *file, const char *folder, const char *path);
void tl_published_file_close(tl_published_file *file);

#endif
