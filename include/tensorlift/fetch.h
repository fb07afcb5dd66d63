/* One local copy of a remote model for the whole machine. */
#ifndef TENSORLIFT_FETCH_H
#define TENSORLIFT_FETCH_H

#include <tensorlift/model.h>

#ifdef __cplusplus
extern "C" {
#endif

/* While it is open, Tensorlift's cache does not evict its files. */
typedef struct tl_local_copy tl_local_copy;

typedef struct tl_fetch_options {
    size_t struct_size;
    tl_progress_callback progress; /* It counts the files' bytes, with those that were there. */
    void *progress_context;
    tl_warning_callback on_warning;
    void *warning_context;
    bool weights_only;
    bool companions_only;
} tl_fetch_options;

/* Completes the model's copy in the Hub's cache, or for other URLs in Tensorlift's own. Of the
 * processes that want a file at once, one downloads it. A local model is its own copy. */
tl_status tl_fetch(const tl_model *model, const tl_fetch_options *options, tl_local_copy **copy,
                   tl_error *error);

/* An absolute path that opens as the model, or with `companions_only` that of a folder. It lives as
 * long as the copy is open. */
const char *tl_local_copy_path(const tl_local_copy *copy);
void tl_local_copy_close(tl_local_copy *copy);

/* One version of a model in Tensorlift's own cache. It lives while the callback runs. */
typedef struct tl_cached_copy {
    const char *url;
    const char *path;
    uint64_t size;   /* Versions of one URL share the files that they have in common. */
    int64_t used_at; /* When it was last fetched, in seconds since 1970. */
    bool is_in_use;  /* A process has the copy or one of its files open, or has one mapped. */
} tl_cached_copy;

/* Returns whether to remove the copy. One that is in use stays in any case. */
typedef bool (*tl_cached_copy_callback)(void *context, const tl_cached_copy *copy);

/* Calls back for each copy, the least recently used first. Fetches wait meanwhile. */
tl_status tl_cached_copies_visit(tl_cached_copy_callback callback, void *context, tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
