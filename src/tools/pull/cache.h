/* Tensorlift's own cache of fetched models. It is laid out as the Hub's is:
 *
 *   models/ENTRY/url                        the model's URL, without its secrets
 *   models/ENTRY/blobs/ID                   the bytes of one version of one file
 *   models/ENTRY/snapshots/VERSION/NAME     a link to a blob
 *   models/ENTRY/uses/VERSION               locked while a process uses that; dated by the last one
 *   models/ENTRY/locks/ID.lock              held while the blob is downloaded
 *
 * Snapshots come and go only under models/lock. A snapshot has all its links from the start, so a
 * blob that no link leads to is of no use to anybody. */
#ifndef TL_TOOLS_PULL_CACHE_H
#define TL_TOOLS_PULL_CACHE_H

#include "base/warning.h"
#include "save/sink/lock.h"

typedef struct tl_model_cache {
    tl_path path;
    tl_lock lock;
} tl_model_cache;

/* Waits for the lock. Close the cache after a failure too. */
tl_status tl_model_cache_open(tl_model_cache *cache, tl_cancel_check cancel_check, tl_error *error);
void tl_model_cache_close(tl_model_cache *cache);

/* Makes the entry if it is new, and puts a version of it in use until `*use` is closed. */
tl_status tl_model_cache_use(const char *entry, const char *url, const char *version, int *use,
                             tl_error *error);

/* Evicts what was used least recently, until so many more bytes fit under the limit. It warns if
 * what is in use leaves no room. */
tl_status tl_model_cache_make_room(const tl_model_cache *cache, uint64_t bytes, tl_warner warner,
                                   tl_error *error);

/* Returns whether a lock that was busy may be tried again, after a pause. */
bool tl_may_wait_for_lock(int result, tl_cancel_check cancel_check);

/* For what tl_lock_take() returned last. */
tl_status tl_explain_lock(int result, const char *path, tl_error *error);

#endif
