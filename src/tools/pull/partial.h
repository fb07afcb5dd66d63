/* The hidden folder in which the files of a pull arrive. It outlives an interruption.
 *
 * Each file has a name of two digests: of its own name, and of its version. So no other file's
 * bytes can pass for its own. */
#ifndef TL_TOOLS_PULL_PARTIAL_H
#define TL_TOOLS_PULL_PARTIAL_H

#include "save/sink/lock.h"
#include "tools/pull/download.h"

typedef struct tl_partials {
    tl_path path;
    tl_lock lock;
} tl_partials;

#define TL_NO_PARTIALS                                                                             \
    { .lock.file.descriptor = -1 }

/* Waits for no other pull: it fails if one is running. Close them after a failure too. */
tl_status tl_partials_open(tl_partials *partials, const char *folder, tl_error *error);

/* Sets the download's path, and removes what other versions of its file have left. */
tl_status tl_partials_add(const tl_partials *partials, const char *name, tl_download *download,
                          tl_error *error);

/* Removes all the files, unless another pull has the lock. */
void tl_partials_discard(const tl_partials *partials);

/* Removes the hidden folder if nothing is left in it. */
void tl_partials_close(tl_partials *partials);

#endif
