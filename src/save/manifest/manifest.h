/* What a save is to write: its tensors and metadata, checked, copied, and dealt out to files. */
#ifndef TL_SAVE_MANIFEST_MANIFEST_H
#define TL_SAVE_MANIFEST_MANIFEST_H

#include <tensorlift/model.h>

#include "format/checksum.h"
#include "save/manifest/gather.h"

/* One tensor, in one allocation with all that it points to but its elements. */
typedef struct tl_item {
    tl_tensor_info info; /* As it is stored. `shard` numbers its file. */
    tl_array source;
    tl_sums sums;
    tl_dtype given_dtype;
    tl_loss loss;
} tl_item;

/* One file. */
typedef struct tl_output_shard {
    tl_item *const *items; /* In the order of their bytes. */
    size_t count;
    uint64_t header_size; /* With the length prefix and the padding. */
    uint64_t data_size;
} tl_output_shard;

typedef struct tl_manifest {
    /* The metadata is our own copy, sorted. The checksums' key is in it if they are wanted. */
    tl_save_options options;
    tl_item **items;
    size_t count;
    size_t capacity;
    tl_names names; /* Of the items, until they are divided. */
    uint64_t bytes;
    tl_output_shard *shards;
    size_t shard_count;
    bool refuses_loss; /* What would be a warning about a cast is an error. */
} tl_manifest;

/* Free the manifest after a failure too. */
tl_status tl_manifest_init(tl_manifest *manifest, const tl_save_options *options, tl_error *error);
void tl_manifest_free(tl_manifest *manifest);

/* Adds a tensor after the others. `is_present` is false if its elements will come some other way,
 * and then what the input says of its memory is ignored. */
tl_status tl_manifest_add(tl_manifest *manifest, const tl_input *input, bool is_present,
                          tl_error *error);
void tl_manifest_drop_last(tl_manifest *manifest);

/* Has an item stored in the dtype that it was given in. */
tl_status tl_manifest_leave_uncast(tl_manifest *manifest, tl_item *item, tl_error *error);

/* Lists a model's tensors by shard, which is enough for an index. It borrows their names. */
tl_status tl_manifest_describe(tl_manifest *manifest, const tl_model *model, tl_error *error);

#endif
