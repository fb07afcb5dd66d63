/* What a save's cast does to the parts of quantised weights, and to values out of its range. */
#ifndef TL_SAVE_MANIFEST_CASTING_H
#define TL_SAVE_MANIFEST_CASTING_H

#include "save/manifest/manifest.h"

/* Finds the role of each item that is cast. It works until the manifest is divided. */
void tl_manifest_classify(const tl_manifest *manifest);

/* The same for the items from `first` on, but packed codes are left uncast: their sizes change, and
 * no offsets do. With a `source`, all of its tensors tell the roles, even those that are left out.
 */
tl_status tl_manifest_decide_casts(tl_manifest *manifest, size_t first, const tl_model *source,
                                   tl_error *error);

/* Adds all tensors of the caller's array to an empty manifest, and decides their casts. */
tl_status tl_manifest_add_all(tl_manifest *manifest, const tl_input *inputs, size_t count,
                              bool are_present, tl_error *error);

enum {
    TL_CAST_ROLES = 1,  /* What is known before anything is written. */
    TL_CAST_COUNTS = 2, /* What is known afterwards. */
};

/* Warns of these, or fails if the manifest refuses loss. `path` may be NULL. */
tl_status tl_manifest_report_cast(const tl_manifest *manifest, unsigned which, const char *path,
                                  tl_error *error);

#endif
