/* Choosing the files that make up the model in a folder. */
#ifndef TL_LOAD_FOLDER_H
#define TL_LOAD_FOLDER_H

#include "base/listing.h"

#define TL_SUFFIX ".safetensors"
#define TL_INDEX_SUFFIX TL_SUFFIX ".index.json"
#define TL_SINGLE_NAME "model" TL_SUFFIX
#define TL_USUAL_INDEX "model" TL_INDEX_SUFFIX

/* Lists model.safetensors; else the one index; else all the safetensors files. */
tl_status tl_folder_choose(const char *folder, tl_listing *listing, tl_error *error);

/* For the name of a *.safetensors file: the length of what precedes that and any numbering. */
size_t tl_stem_length(const char *name);

#endif
