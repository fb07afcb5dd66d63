/* Replacing a file, or the checkpoint in a folder, whichever layout each of the two has. */
#ifndef TL_SAVE_COMMIT_COMMIT_H
#define TL_SAVE_COMMIT_COMMIT_H

#include "save/commit/replace_plan.h"
#include "save/sink/target.h"

/* Before any writing: clears up after killed saves, and refuses what could not be committed. With a
 * manifest that has no items yet, warnings about the checkpoint's name wait for the commit. */
tl_status tl_commit_prepare(tl_target *target, tl_replacement replacement, tl_error *error);

/* The shards are complete in the scratch folder. */
tl_status tl_commit(const tl_target *target, tl_replacement replacement, tl_error *error);

#endif
