/* The checkpoints of a training run: a folder that has a subfolder step-N for each.
 *
 * To save a step, begin it, save to the path that this gives in any way, and commit. */
#ifndef TENSORLIFT_CHECKPOINTS_H
#define TENSORLIFT_CHECKPOINTS_H

#include <tensorlift/credentials.h>
#include <tensorlift/model.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A step's metadata must have this key, with any value. Files without it are never removed. */
#define TL_STEP_KEY "tensorlift.step"

/* One thread at a time may use it, in the process that opened it. */
typedef struct tl_checkpoints tl_checkpoints;

/* The callbacks' contexts must live until it is closed. */
typedef struct tl_checkpoints_options {
    size_t struct_size;
    size_t keep; /* How many steps a commit leaves, with its own. The default is all of them. */
    /* Runs with zeros while a call is kept waiting, so that it can be cancelled. */
    tl_progress_callback progress;
    void *progress_context;
    tl_warning_callback on_warning; /* Hears of later steps, and of what could not be removed. */
    void *warning_context;
    tl_credentials_callback credentials; /* For a folder that is a URL. */
    void *credentials_context;
} tl_checkpoints_options;

typedef struct tl_step_info {
    uint64_t number;
    const char *path;
    bool is_foreign; /* It has only the name of a step. */
} tl_step_info;

/* `step` lives while the callback runs. */
typedef void (*tl_step_callback)(void *context, const tl_step_info *step);

/* `folder` is a path, or an s3:// or gs:// URL. It need not exist, and this changes nothing. */
tl_status tl_checkpoints_open(const char *folder, const tl_checkpoints_options *options,
                              tl_checkpoints **checkpoints, tl_error *error);

/* It discards a step that was begun and not committed. */
void tl_checkpoints_close(tl_checkpoints *checkpoints);

/* Absolute, or the URL without its secrets. It lives until they are closed. */
const char *tl_checkpoints_path(const tl_checkpoints *checkpoints);

/* Lists the steps that were committed, oldest first. One may have been damaged since. */
tl_status tl_checkpoints_visit(tl_checkpoints *checkpoints, tl_step_callback callback,
                               void *context, tl_error *error);

/* Has a step that could not be loaded no longer count among those that are kept. */
tl_status tl_checkpoints_mark_damaged(tl_checkpoints *checkpoints, uint64_t step, tl_error *error);

/* `*path` is the folder to save the step to, and lives until the step ends. A step that exists is
 * replaced. Other weights in its place are TL_ERROR_CONFLICT. */
tl_status tl_checkpoints_begin(tl_checkpoints *checkpoints, uint64_t step, const char **path,
                               tl_error *error);

/* One of these two ends a step, whatever the outcome. A commit, which follows a durable save, makes
 * the step visible. Only then does it remove earlier steps beyond `keep`. */
tl_status tl_checkpoints_commit(tl_checkpoints *checkpoints, tl_error *error);
void tl_checkpoints_discard(tl_checkpoints *checkpoints);

#ifdef __cplusplus
}
#endif

#endif
