/* The models in the subfolders of a diffusers pipeline, or of a sentence-transformers model. */
#ifndef TL_MODEL_COMPONENTS_H
#define TL_MODEL_COMPONENTS_H

#include "model/resolve.h"

/* For a model that is a folder, after its own files were opened with the result `outcome`. A
 * pipeline's components take their place, and so make up for a failure. */
tl_status tl_resolve_components(tl_resolver *resolver, tl_status outcome, tl_error *error);

#endif
