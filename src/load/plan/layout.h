/* Which of a tensor's bytes a slice takes, and where each one goes.
 *
 * The bytes form extents of equal length on a grid, numbered in the file's order. Nothing is stored
 * for each extent, so a slice with millions of them costs no more memory than a whole tensor, which
 * is a single extent. Source offsets count from the start of the first extent. */
#ifndef TL_LOAD_PLAN_LAYOUT_H
#define TL_LOAD_PLAN_LAYOUT_H

#include <tensorlift/load.h>

#include "base/arithmetic.h"

/* Ranges this close share one read. The gap is about what rounding to blocks would add anyway. */
#define TL_NEAR (8 * TL_KIB)

/* Each axis has two steps or more, and a tensor has fewer than 2^64 elements. */
enum {
    TL_MOST_AXES = 64
};

typedef struct tl_axis {
    uint64_t count;
    uint64_t stride;
    int64_t target_stride; /* Negative for a negative step. */
} tl_axis;

typedef struct tl_grid {
    uint64_t first_target; /* Of the first extent; not 0 only if an axis is reversed. */
    uint64_t stretch;      /* This many extents in a row are close enough to be read together. */
    size_t axis_count;
    tl_axis *axes; /* Innermost first. */
} tl_grid;

typedef struct tl_layout {
    uint64_t extent; /* Bytes in each extent. */
    uint64_t extent_count;
    const tl_grid *grid; /* NULL for a single extent. */
} tl_layout;

/* An extent, and those after it along the innermost axis. */
typedef struct tl_row {
    uint64_t source;
    uint64_t target;
    tl_axis axis; /* Its count includes this extent. */
} tl_row;

tl_row tl_layout_row(const tl_layout *layout, uint64_t extent);

/* Returns how many of the layout's bytes lie before `source`. */
uint64_t tl_layout_bytes_before(const tl_layout *layout, uint64_t source);

/* Returns the first of the layout's bytes at or after `source`. There must be one. */
uint64_t tl_layout_seek(const tl_layout *layout, uint64_t source);

/* Returns the end of the stretch of near extents that `source` is in. */
uint64_t tl_layout_stretch_end(const tl_layout *layout, uint64_t source);

#endif
