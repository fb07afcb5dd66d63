/* The text of headers and indexes. */
#ifndef TL_SAVE_MANIFEST_PRINT_H
#define TL_SAVE_MANIFEST_PRINT_H

#include "save/manifest/manifest.h"

/* Prints the length prefix and the JSON, and pads them to the part's `header_size`. */
void tl_print_header(tl_builder *builder, const tl_manifest *manifest,
                     const tl_output_shard *shard);

/* Returns the size of that header without padding. */
uint64_t tl_measure_header(const tl_manifest *manifest, const tl_output_shard *shard);

/* Returns the most that one more tensor adds to a header. */
uint64_t tl_measure_item(const tl_manifest *manifest, const tl_item *item);

/* Rounds a measured size up as the options ask, and holds it against the format's limit. */
tl_status tl_pad_header(const tl_manifest *manifest, uint64_t *size, tl_error *error);

/* Prints an index as transformers does. `files` has the name of each part. */
tl_status tl_print_index(tl_builder *builder, const tl_manifest *manifest, const tl_text *files,
                         tl_error *error);

#endif
