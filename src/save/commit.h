/* Replacing the checkpoint in a folder, whichever layout each of the two has. */
#ifndef TL_SAVE_COMMIT_H
#define TL_SAVE_COMMIT_H

#include <tensorlift/model.h>

#include "save/manifest.h"
#include "save/target.h"

/* `source`, which may be NULL, is the model that is being converted. */

/* Before any writing: clears up after killed saves, and refuses what could not be committed. */
tl_status tl_commit_prepare(tl_target *target, const tl_manifest *manifest, const tl_model *source,
                            tl_error *error);

/* The parts are complete in the scratch folder. */
tl_status tl_commit_folder(const tl_target *target, const tl_manifest *manifest,
                           const tl_model *source, tl_error *error);

#endif
