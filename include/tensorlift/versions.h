/* A published folder: numbered versions of a model, as deltas and now and then in full.
 *
 * tl_model_open() opens such a folder as its newest version. This header is for following one
 * version by version, and for publishing. */
#ifndef TENSORLIFT_VERSIONS_H
#define TENSORLIFT_VERSIONS_H

#include <tensorlift/delta.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The list that makes a folder a published one. */
#define TL_VERSIONS_NAME "tensorlift-versions.json"

/* The versions that a folder had at one moment. It never changes, so threads may share it. */
typedef struct tl_versions tl_versions;

typedef struct tl_version_info {
    uint64_t number; /* From 1 on. */
    tl_content_id id;
    /* The bytes of its whole model, and of its delta from the version before. Either may be 0. */
    uint64_t full_size;
    uint64_t delta_size;
} tl_version_info;

/* `folder` is a path or a URL. One where nothing is published has no versions. Of the options it
 * takes the callbacks, whose contexts must live until it is closed. */
tl_status tl_versions_open(const char *folder, const tl_model_options *options,
                           tl_versions **versions, tl_error *error);
void tl_versions_close(tl_versions *versions);

/* They are numbered oldest first, and live until they are closed. NULL follows the last. */
const tl_version_info *tl_versions_get(const tl_versions *versions, size_t index);

/* As tl_delta_open(). A version that has been pruned since is TL_ERROR_NOT_FOUND. */
tl_status tl_versions_open_delta(const tl_versions *versions, size_t index, tl_delta **delta,
                                 tl_error *error);

/* A version that is being written. One thread at a time may use it. */
typedef struct tl_version_draft tl_version_draft;

typedef struct tl_version_options {
    size_t struct_size;
    bool has_full;
    size_t delta_files; /* One for each rank that compares, or 0 for a version with no delta. */
    /* An old version goes once two later ones are full, and the first of those has been there for
     * so many seconds. 0 is the default: 600, or none on a local disk, whose files are held. */
    uint64_t grace_seconds;
    tl_warning_callback on_warning; /* Hears of what could not be removed. */
    void *warning_context;
} tl_version_options;

/* Starts the version after the last of these, whose folder is local or an s3:// or gs:// URL. They
 * must stay open until the draft ends. */
tl_status tl_version_draft_open(const tl_versions *versions, const tl_version_options *options,
                                tl_version_draft **draft, tl_error *error);

/* Where the full model is to be saved, as a folder with checksums, and where each file of the delta
 * is to be written. They live as long as the draft, and are NULL if it has no such thing. */
const char *tl_version_draft_full_path(const tl_version_draft *draft);
const char *tl_version_draft_delta_path(const tl_version_draft *draft, size_t file);

/* One of these two ends a draft, whatever the outcome. A commit checks that the files lead from the
 * last version to one model, makes that visible, and prunes. If another version has been published
 * meanwhile, it fails with TL_ERROR_CONFLICT. */
tl_status tl_version_draft_commit(tl_version_draft *draft, tl_error *error);
void tl_version_draft_discard(tl_version_draft *draft);

#ifdef __cplusplus
}
#endif

#endif
