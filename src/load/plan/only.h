/* Matching a load's `only` patterns against the names of its tensors. */
#ifndef TL_LOAD_PLAN_ONLY_H
#define TL_LOAD_PLAN_ONLY_H

#include <tensorlift/load.h>

/* Sets `*is_wanted` to a flag for each of the model's tensors, for the caller to free after a
 * failure too. A pattern that matches none of the requested tensors is an error. */
tl_status tl_match_only(const tl_model *model, const tl_load_options *options, bool **is_wanted,
                        tl_error *error);

#endif
