/* Where the Hub's cache has a repository's files. An entry has blobs/TAG for each file's bytes,
 * snapshots/COMMIT/PATH as a link to that, and refs/REVISION with the commit that was seen last. */
#ifndef TL_NET_HUB_CACHE_H
#define TL_NET_HUB_CACHE_H

#include "net/http/get.h"
#include "os/path.h"

/* Whether the endpoint's files have a place there, under a commit that is known. */
bool tl_has_snapshot(const tl_endpoint *endpoint);

/* Returns that place, for a path that starts with the endpoint's folder. */
tl_path tl_snapshot_path(const tl_endpoint *endpoint, const char *path);

tl_path tl_ref_path(const tl_hub_entry *entry);

/* Sets the commit to the one that was seen last. Returns false if there is none. */
bool tl_read_ref(tl_hub_entry *entry);

/* The name of a blob: a file's SHA-256, or for a small one its name in Git. */
typedef struct tl_blob_name {
    char text[65];
} tl_blob_name;

/* These are empty for an object that is not the Hub's, and for a path that is no link to a blob. */
tl_blob_name tl_blob_name_of(const tl_object *object);
tl_blob_name tl_blob_name_at(const char *link);

#endif
