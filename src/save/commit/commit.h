/* Replacing the checkpoint in a folder, whichever layout each of the two has. */
#ifndef TL_SAVE_COMMIT_COMMIT_H
#define TL_SAVE_COMMIT_COMMIT_H

#include <tensorlift/model.h>

#include "save/manifest/manifest.h"
#include "save/sink/target.h"

/* Files that came from elsewhere, and keep their names if those are free. */
typedef struct tl_pulled_files {
    const char *index_name;   /* NULL for a lone file. */
    const char *const *names; /* NULL if they are not to be kept. */
    tl_text index;
    size_t first;    /* The number of the first shard in the scratch folder. */
    bool kept_names; /* Set by the commit. */
} tl_pulled_files;

/* Where the new checkpoint is from. Either may be NULL. */
typedef struct tl_provenance {
    const tl_model *source; /* The model that is being converted. */
    tl_pulled_files *pulled;
} tl_provenance;

/* Before any writing: clears up after killed saves, and refuses what could not be committed.
 * A manifest that has no items yet says just how many parts there will be, and then warnings about
 * the checkpoint's name wait for the commit. */
tl_status tl_commit_prepare(tl_target *target, const tl_manifest *manifest, tl_provenance from,
                            tl_error *error);

/* The parts are complete in the scratch folder. */
tl_status tl_commit_folder(const tl_target *target, const tl_manifest *manifest, tl_provenance from,
                           tl_error *error);

#endif
