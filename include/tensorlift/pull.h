/* Storing a remote model in a folder. */
#ifndef TENSORLIFT_PULL_H
#define TENSORLIFT_PULL_H

#include <tensorlift/model.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tl_pull_options {
    size_t struct_size;
    tl_progress_callback
        progress; /* It counts the files' bytes, with those that an earlier pull left. */
    void *progress_context;
    tl_warning_callback on_warning;
    void *warning_context;
    bool weights_only; /* Leave the companions out. */
} tl_pull_options;

/* Copies the shards, the index and the companions of a model that was opened from a URL, byte for
 * byte. The folder is made if it is missing, and shards that it has already are not downloaded. As
 * with a save, it has the old checkpoint or the new one, whole, at any moment. After a failure,
 * what has arrived stays in a hidden folder for the next pull. */
tl_status tl_pull(const tl_model *model, const char *folder, const tl_pull_options *options,
                  tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
