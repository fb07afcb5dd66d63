/* Where the words of a part lie in its tensor: in runs of equal length, in the same order. */
#ifndef TL_PATCH_BOX_H
#define TL_PATCH_BOX_H

#include <tensorlift/delta.h>

#include "patch/block.h"

/* A part that has been checked. The caller's arrays must outlive it. All of it counts words. */
typedef struct tl_box {
    tl_part part;
    size_t word_size;
    uint64_t tensor_words;
    uint64_t begin; /* The box's words that are in memory. */
    uint64_t end;
    size_t outer_rank; /* The dimensions that lead from run to run. */
    uint64_t run;      /* Its length. */
    uint64_t row;      /* What the tensor has for each place along those dimensions. */
    uint64_t lead;     /* Where the run starts in that. */
} tl_box;

/* Takes one of the caller's parts. */
tl_status tl_box_read(tl_box *box, const void *part, tl_error *error);

/* Returns the bytes of a tensor, or false if it cannot exist. */
bool tl_measure_tensor(tl_dtype dtype, size_t rank, const uint64_t *shape, uint64_t *size);

/* Words that follow each other both in the tensor and in the box. */
typedef struct tl_stretch {
    uint64_t in_tensor;
    uint64_t in_box;
    uint64_t count;
} tl_stretch;

/* Returns the longest one that starts at this word of the box and stays below `end`. */
tl_stretch tl_box_stretch(const tl_box *box, uint64_t word, uint64_t end);

/* Returns how many of the box's words lie before this one of the tensor. */
uint64_t tl_box_words_before(const tl_box *box, uint64_t word);

static inline unsigned char *tl_box_memory(const tl_box *box, uint64_t word) {
    return (unsigned char *)box->part.data + (word - box->begin) * box->word_size;
}

/* Some words of a box, for one thread to work on. */
typedef struct tl_box_range {
    size_t box; /* Its index. */
    uint64_t begin;
    uint64_t end;
} tl_box_range;

/* Divides the words of these boxes into ranges of up to so many bytes, for the caller to free.
 * Returns NULL when memory runs out. */
tl_box_range *tl_divide_boxes(const tl_box *boxes, size_t count, uint64_t bytes,
                              size_t *range_count);

#endif
