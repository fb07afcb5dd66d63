/* Finding the shards of a pull that its folder has already. */
#ifndef TL_TOOLS_PULL_REUSE_H
#define TL_TOOLS_PULL_REUSE_H

#include "os/listing.h"
#include "tools/pull/download.h"
#include "tools/pull/mark.h"

typedef struct tl_old_shards {
    const char *folder;
    tl_listing files; /* With the indexes. */
    tl_mark *marks;
} tl_old_shards;

/* Free them after a failure too. */
tl_status tl_old_shards_list(tl_old_shards *old, const char *folder, tl_error *error);
void tl_old_shards_free(tl_old_shards *old);

/* Returns the name of a file that has the download's bytes, or NULL. One that has no mark counts if
 * it has the wanted name and the digest that is due. */
const char *tl_old_shards_find(const tl_old_shards *old, const tl_download *download,
                               const char *wanted, tl_canceller *canceller);

#endif
