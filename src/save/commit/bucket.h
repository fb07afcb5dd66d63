/* Replacing the checkpoint in a folder of a bucket. docs/commit.md has the protocol. */
#ifndef TL_SAVE_COMMIT_BUCKET_H
#define TL_SAVE_COMMIT_BUCKET_H

#include "base/file_list.h"
#include "net/bucket.h"
#include "save/commit/replace_plan.h"

/* The names of a new checkpoint. It starts zeroed but for the first two. */
typedef struct tl_bucket_plan {
    tl_bucket_object folder;
    tl_canceller *canceller; /* The one that the folder's check asks. */
    char stem[NAME_MAX + 1];
    unsigned long generation; /* It is random, and 0 for one file that needs no index. */
    size_t shard_count;
    bool may_be_committed; /* Its index may be in place, so its shards must stay. */
} tl_bucket_plan;

/* Lists the folder, and chooses the names. `needs_index` is for a file that others will write. */
tl_status tl_bucket_plan_create(tl_bucket_plan *plan, tl_replacement replacement, bool needs_index,
                                tl_warner warner, tl_error *error);

/* For a plan whose `folder` is one file: refuses to convert other tensors over a shard. */
tl_status tl_bucket_check_file(const tl_bucket_plan *plan, tl_replacement replacement,
                               tl_error *error);

/* Returns a path to be freed, or NULL. */
char *tl_bucket_shard_path(const tl_bucket_plan *plan, size_t number);

/* For shards that are complete: puts the index in place, and removes what that replaces. */
tl_status tl_bucket_commit(tl_bucket_plan *plan, const tl_manifest *manifest, tl_warner warner,
                           tl_error *error);

/* Aborts the uploads that killed saves left of a lone file. */
void tl_bucket_sweep_file(tl_bucket_object file);

#endif
