/* Listing a model's folders and opening the files in them, wherever they are: on a mount, at a URL,
 * or in the Hub's cache. */
#ifndef TL_MODEL_LOOKUP_H
#define TL_MODEL_LOOKUP_H

#include "model/file_head.h"
#include "net/folder.h"

/* `endpoint` is NULL for a local path, in which links to folders are left out unless the caller
 * follows them. The rest is as for tl_list_remote_folder(). */
typedef struct tl_lookup {
    tl_endpoint *endpoint;
    tl_canceller *canceller;
    bool follows_links;
} tl_lookup;

tl_status tl_lookup_list(tl_lookup lookup, const char *folder, tl_effort effort, tl_file_list *list,
                         tl_error *error);

/* As tl_file_head_open(). */
tl_status tl_lookup_open(tl_lookup lookup, const char *path, tl_file_head *head, tl_error *error);

#endif
