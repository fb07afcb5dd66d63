/* Which checkpoint a save replaces and what the new one is called. Whatever would lose tensors
 * that the caller did not mean to replace is refused here. */
#ifndef TL_SAVE_COMMIT_REPLACE_PLAN_H
#define TL_SAVE_COMMIT_REPLACE_PLAN_H

#include <limits.h>

#include "base/warning.h"
#include "model/index_file.h"
#include "os/listing.h"
#include "save/manifest/manifest.h"

#define TL_NAME_SIZE (NAME_MAX + 32)

/* Files that came from elsewhere, and keep their names if those are free. */
typedef struct tl_pulled_files {
    /* NULL for a lone file. Otherwise there is to be an index even for one shard, which has this
     * name unless the folder has one already. */
    const char *index_name;
    const char *const *names; /* NULL if they are not to be kept. */
    tl_text index;            /* If it is empty, one is made. */
    tl_text variant;          /* If it is not empty, the files replace that variant and no other. */
    tl_listing copies; /* Files of the folder that have the same names and bytes, and so may go. */
    size_t first;      /* The number of the first shard in the scratch folder. */
    bool kept_names;   /* Set by the commit. */
} tl_pulled_files;

/* The new checkpoint. */
typedef struct tl_replacement {
    const tl_manifest *manifest; /* With no items, it says just how many shards there will be. */
    const tl_model *source;      /* The model that is being converted, or NULL. */
    tl_pulled_files *pulled;     /* NULL unless this is a pull. */
} tl_replacement;

typedef struct tl_replace_plan {
    const char *folder;
    const tl_manifest *manifest;
    const tl_model *source;
    tl_listing files;          /* The folder's shards and indexes. */
    bool has_single;           /* model.safetensors is there, and hides any index. */
    bool is_indexed;           /* The index is the folder's checkpoint. */
    char index[TL_NAME_SIZE];  /* The old one's name, and the new one's if there is to be one. */
    char single[TL_NAME_SIZE]; /* The name of the new checkpoint's one file; empty for shards. */
    tl_index_file old;         /* What that index names. */
    tl_listing replaced;       /* The old files that the commit leaves, in the order to go. */
} tl_replace_plan;

/* Free the replace plan after a failure too. */
tl_status tl_replace_plan_create(tl_replace_plan *plan, const char *folder,
                                 tl_replacement replacement, tl_error *error);
void tl_replace_plan_free(tl_replace_plan *plan);

/* Before the commit: warns of tensors that will go though no load of the folder has shown them. */
void tl_replace_plan_warn_of_omitted(const tl_replace_plan *plan, tl_warner warner);

/* Warns if other programs will not find the new checkpoint, or may find an older one. */
void tl_replace_plan_warn(const tl_replace_plan *plan, tl_warner warner);

#endif
