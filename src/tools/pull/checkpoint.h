/* The shards and the index of one model, on their way into one folder: they arrive as partial
 * files, and then a save's commit puts them in place. */
#ifndef TL_TOOLS_PULL_CHECKPOINT_H
#define TL_TOOLS_PULL_CHECKPOINT_H

#include "save/commit/commit.h"
#include "tools/pull/partial.h"

typedef struct tl_pulled_shard {
    tl_download download;
    bool is_there; /* It needs no download, since its partial file is a link to an old shard. */
    tl_source *old_file;  /* What it is copied from instead, on a mount that has no links. */
    tl_identity identity; /* Of the file that is committed. */
} tl_pulled_shard;

typedef struct tl_pulled_checkpoint {
    const tl_model *model;
    tl_pulled_shard *shards;
    bool is_in_place; /* The folder has it all already. */
    tl_target target;
    tl_partials partials;
    tl_manifest manifest;
    tl_pulled_files files;
    char *index;
    char index_name[NAME_MAX + 1];
    char single[NAME_MAX + 1]; /* The name of a lone file that stands beside the folder's others. */
    const char **names;
} tl_pulled_checkpoint;

/* Refuses what could not be committed, and adds the bytes that are there to the downloader's. Close
 * the checkpoint after a failure too. */
tl_status tl_pulled_checkpoint_open(tl_pulled_checkpoint *checkpoint, const tl_model *model,
                                    const char *folder, tl_warner warner, tl_downloader *downloader,
                                    tl_error *error);

/* Once the shards' downloads are complete. */
tl_status tl_pulled_checkpoint_commit(tl_pulled_checkpoint *checkpoint, tl_error *error);
void tl_pulled_checkpoint_close(tl_pulled_checkpoint *checkpoint);

#endif
