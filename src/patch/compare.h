/* Finding the changes between two versions of some words, and making blocks of them. */
#ifndef TL_PATCH_COMPARE_H
#define TL_PATCH_COMPARE_H

#include "patch/block.h"

/* The most that one call takes. Both versions then stay in the CPU's cache for summing. */
#define TL_COMPARED_BYTES (128 * TL_KIB)

typedef struct tl_comparer {
    tl_codec *codec; /* It holds the changes that are in no block yet. */
    size_t word_size;
    uint64_t first; /* The word that their offsets count from. */
    tl_builder blocks;
} tl_comparer;

/* The words start at this one of the tensor, after any that were compared before. With no `base`,
 * they are all new. Returns whether any differs. */
bool tl_compare_words(tl_comparer *comparer, uint64_t first, const unsigned char *base,
                      tl_text result);

/* Puts the remaining changes in a block. */
void tl_comparer_flush(tl_comparer *comparer);

#endif
