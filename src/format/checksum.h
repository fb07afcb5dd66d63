/* The checksums in a header's metadata, and summing a tensor's bytes. docs/checksums.md defines
 * the stored form: {"block_size":262144,"tensors":{"name":"<whole>:<block><block>..."}}. */
#ifndef TL_FORMAT_CHECKSUM_H
#define TL_FORMAT_CHECKSUM_H

#include <stdatomic.h>

#include <tensorlift/save.h>

#include "base/arithmetic.h"
#include "base/builder.h"
#include "format/header.h"

#define TL_CHECKSUM_BLOCK (256 * TL_KIB)

/* Whether a key holds checksums, of this version or any other. */
bool tl_is_checksum_key(tl_text key);

static inline uint64_t tl_count_blocks(uint64_t size, uint64_t block_size) {
    return size / block_size + (size % block_size != 0);
}

typedef struct tl_block_sum {
    atomic_uint crc;
    atomic_uint bytes; /* The CRC is the block's once this is its size. */
} tl_block_sum;

/* The running CRCs of some neighbouring blocks of a tensor. */
typedef struct tl_sums {
    tl_block_sum *blocks; /* They start zeroed. NULL if the tensor is not being summed. */
    uint64_t first_block;
    uint64_t block_size;
    uint64_t tensor_size;
} tl_sums;

/* Adds the bytes that lie at `offset` in the tensor. Threads may add parts in any order. */
void tl_sums_add(const tl_sums *sums, uint64_t offset, const void *bytes, size_t size);

/* Returns the CRC of a whole tensor of this size, from those of its blocks. */
uint32_t tl_join_block_crcs(const uint32_t *crcs, uint64_t block_size, uint64_t size);

/* These print the key's value. Its length does not depend on the sums, so a header can be
 * measured before they are known. A comma goes between two tensors. */
void tl_checksums_begin(tl_builder *builder);
void tl_checksums_print(tl_builder *builder, tl_text name, const tl_sums *sums);
void tl_checksums_end(tl_builder *builder);

/* What one header says, in one allocation that free() releases. */
typedef struct tl_checksums {
    uint64_t block_size; /* 0 if the header has no checksums. */
    /* For each of the header's tensors, the CRCs of its blocks. NULL if it has none, or ones that
     * do not fit its size or each other. */
    const uint32_t *tensors[];
} tl_checksums;

/* A text that cannot be read gives no tensor a CRC. It fails only for lack of memory. */
tl_status tl_checksums_parse(const tl_header *header, tl_checksums **checksums, tl_error *error);

#endif
