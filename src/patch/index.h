/* The index of a delta: the tensors of its base and its result, and where their blocks are.
 * docs/deltas.md has the format. */
#ifndef TL_PATCH_INDEX_H
#define TL_PATCH_INDEX_H

#include <tensorlift/delta.h>

#include "base/names.h"
#include "format/checksum.h"
#include "patch/block.h"

#define TL_DELTA_VERSION "1"
#define TL_DELTA_INDEX_NAME "index"
#define TL_DELTA_BLOCKS_PREFIX "blocks."

typedef struct tl_delta_entry {
    tl_delta_tensor tensor; /* First, so that the caller's pointer is the entry. */
    tl_tensor_info base;
    tl_tensor_info result;
    uint32_t *base_crcs; /* For each of its checksum blocks. */
    tl_block *blocks;
    size_t block_count;
    size_t block_capacity;
    unsigned char *planes; /* Its share of those that the delta keeps, or NULL. */
    tl_patch *patches;
    size_t patch_count;
} tl_delta_entry;

/* It starts zeroed. */
typedef struct tl_delta_index {
    tl_delta_entry **entries;
    size_t count;
    size_t capacity;
    tl_names names;
} tl_delta_index;

void tl_delta_index_free(tl_delta_index *index);

/* Returns NULL if it has no such tensor. */
tl_delta_entry *tl_delta_index_find(const tl_delta_index *index, tl_text name);

/* Finds or makes the entry of a tensor, whose base or result may be NULL. Only their dtypes and
 * shapes count, and it is TL_ERROR_FORMAT if those differ from an earlier call's. */
tl_status tl_delta_index_enter(tl_delta_index *index, tl_text name, const tl_tensor_info *base,
                               const tl_tensor_info *result, tl_delta_entry **entry,
                               tl_error *error);

bool tl_has_same_layout(const tl_tensor_info *a, const tl_tensor_info *b);

/* Some bytes of a tensor of blocks. */
typedef struct tl_block_range {
    size_t entry; /* Its index. */
    uint64_t number;
    uint64_t begin;
    uint64_t end;
} tl_block_range;

/* The ranges are sorted by their entries. The result is compressed. */
tl_status tl_delta_index_print(const tl_delta_index *index, const tl_block_range *ranges,
                               size_t range_count, tl_builder *stored, tl_error *error);

/* Adds what one file of a delta says. The blocks point into that file's tensors of blocks, which
 * are given by their numbers. */
tl_status tl_delta_index_parse(tl_delta_index *index, tl_text stored, const tl_text *blocks,
                               size_t count, tl_error *error);

/* After the last file: makes the patches and the CRCs of whole tensors, and checks the counts. */
tl_status tl_delta_index_finish(tl_delta_index *index, tl_error *error);

#endif
