/* A block holds the changes to one range of a tensor, and can be decoded alone. docs/deltas.md has
 * the format. All positions count words: elements, or bytes in a dtype whose elements are packed.
 */
#ifndef TL_PATCH_BLOCK_H
#define TL_PATCH_BLOCK_H

#include <tensorlift/dtype.h>

#include "base/arithmetic.h"
#include "base/builder.h"
#include "driver/zstd.h"

#define TL_LONGEST_SPAN ((uint64_t)1 << 24)

enum {
    TL_MOST_CHANGES = 8192, /* In a block. */
    TL_MOST_GAP_PLANES = 3,
};

static inline size_t tl_word_size(tl_dtype dtype) {
    return tl_max(tl_dtype_bits(dtype) / 8, 1);
}

typedef struct tl_block {
    uint64_t first;
    uint32_t span;
    uint32_t count; /* Of its changes, or 0 if it has all the words of its span as they are. */
    uint32_t size;  /* Of its bytes. */
    uint8_t gap_planes;
    uint8_t difference_planes;
    const unsigned char *bytes;
    const unsigned char *planes; /* What those decompress to, or NULL if that is not kept. */
} tl_block;

static inline size_t tl_planes_size(const tl_block *block) {
    return (size_t)block->count * (block->difference_planes + block->gap_planes);
}

/* Moves the text past a block of a tensor that has so many words. Returns false if it is none. */
bool tl_take_block(tl_text *text, size_t word_size, uint64_t words, tl_block *block);

/* The changes of one block, and what it takes to encode or decode them. For one thread. */
typedef struct tl_codec {
    const tl_zstd *zstd;
    void *compressor; /* These two are made on first use. */
    void *decompressor;
    size_t count;
    uint32_t offsets[TL_MOST_CHANGES]; /* From the block's first word, in ascending order. */
    uint64_t differences[TL_MOST_CHANGES];
    unsigned char planes[TL_MOST_CHANGES * (TL_MOST_GAP_PLANES + sizeof(uint64_t))];
    unsigned char frames[TL_MOST_CHANGES * (TL_MOST_GAP_PLANES + sizeof(uint64_t) + 1)];
} tl_codec;

/* The first makes one that decodes with no further memory. The second accepts NULL. */
tl_status tl_codec_create(tl_codec **codec, tl_error *error);
void tl_codec_free(tl_codec *codec);

/* Appends the codec's changes as a block, and leaves it with none. */
void tl_encode_changes(tl_codec *codec, uint64_t first, size_t word_size, tl_builder *blocks);
void tl_encode_words(uint64_t first, tl_text words, size_t word_size, tl_builder *blocks);

/* For a block that has changes. Returns false if its bytes are malformed. */
bool tl_decode_changes(tl_codec *codec, const tl_block *block);

/* Returns the number of the first change that is at or after this offset. */
size_t tl_seek_change(const tl_codec *codec, uint64_t offset);

/* Adds the changes from number `next` on whose offsets are below `end`, to memory that starts with
 * the word at the offset `begin`. Returns the number of the next change. */
size_t tl_add_changes(const tl_codec *codec, size_t next, uint64_t begin, uint64_t end,
                      size_t word_size, unsigned char *words);

/* Blocks in ascending order that do not overlap: what one delta or one rank of it does. */
typedef struct tl_patch {
    const tl_block *blocks;
    size_t count;
} tl_patch;

/* Returns the first block that ends after this word, or the end of the list. */
const tl_block *tl_seek_block(const tl_patch *patch, uint64_t word);

#endif
