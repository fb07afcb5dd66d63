/* Dividing a manifest's tensors among shards, and laying out each shard. */
#ifndef TL_SAVE_MANIFEST_DIVIDE_H
#define TL_SAVE_MANIFEST_DIVIDE_H

#include "save/manifest/manifest.h"

/* Gives each tensor its shard and its offset, in the order that safetensors would write them. */
tl_status tl_manifest_divide(tl_manifest *manifest, tl_error *error);

/* Makes a divided manifest of the caller's array. Free the manifest after a failure too. */
tl_status tl_manifest_create(tl_manifest *manifest, const tl_input *inputs, size_t count,
                             const tl_save_options *options, tl_error *error);

#endif
