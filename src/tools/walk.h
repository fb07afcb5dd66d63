/* Finding the safetensors files below a folder. */
#ifndef TL_TOOLS_WALK_H
#define TL_TOOLS_WALK_H

#include "model/folder.h"

/* Adds the files' paths to `found`, sorted; or `path` itself, if it is no folder. A folder that
 * cannot be listed is added with a slash at its end. Only a lack of memory fails it. */
tl_status tl_walk(const char *path, size_t threads, tl_listing *found, tl_error *error);

#endif
