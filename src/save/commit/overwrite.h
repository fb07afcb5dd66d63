/* Whether a save of one file may replace what is at its path. */
#ifndef TL_SAVE_COMMIT_OVERWRITE_H
#define TL_SAVE_COMMIT_OVERWRITE_H

#include <tensorlift/model.h>

#include "save/sink/target.h"

enum {
    TL_CACHE_DIGITS = 24 /* In the names of the entries and the snapshots of our cache of models. */
};

/* Refuses a target in that cache, and warns of one in the Hub's. */
tl_status tl_check_not_cached(const tl_target *target, tl_error *error);

/* Refuses to put tensors in the place of an index, and warns of a new file with an index's name. */
tl_status tl_check_not_index(const tl_target *target, tl_error *error);

/* Refuses to convert `count` of the source's tensors into a file that is a shard of some index,
 * unless they are all that this very file has. */
tl_status tl_check_not_shard(const char *path, const tl_model *source, size_t count,
                             tl_error *error);

/* Whether a save to this file or folder would replace a file of the source. */
bool tl_replaces_source(const char *path, const tl_model *source);

#endif
