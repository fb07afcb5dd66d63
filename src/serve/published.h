/* The files of a published folder, which come and go while the server runs. */
#ifndef TL_SERVE_PUBLISHED_H
#define TL_SERVE_PUBLISHED_H

#include "serve/listing.h"

/* It holds the full versions that are being read, so that pruning does not cut a reader off. */
typedef struct tl_published_folder tl_published_folder;

/* The first returns NULL if memory runs out, and the second accepts that. */
tl_published_folder *tl_published_folder_open(const char *path);
void tl_published_folder_close(tl_published_folder *folder);

/* One of its files, for one request. It must not move. */
typedef struct tl_published_file {
    tl_served_file served;
    tl_shard shard;
    bool is_held; /* The folder owns its source. */
} tl_published_file;

/* `path` is a request's, decoded. It is TL_ERROR_NOT_FOUND unless a publisher gives its files such
 * a name, and no link is on the way. Close the file after a failure too. */
tl_status tl_published_file_open(tl_published_file *file, tl_published_folder *folder,
                                 const char *path);
void tl_published_file_close(tl_published_file *file);

#endif
