/* The pieces of a chunk that each go to one place, and where a read has left them. */
#ifndef TL_LOAD_RUN_SPAN_H
#define TL_LOAD_RUN_SPAN_H

#include <sys/uio.h>

#include "load/plan/chunk.h"

/* Bytes that are contiguous both in the file and in memory. */
typedef struct tl_span {
    uint64_t offset;
    size_t size; /* In the file. */
    unsigned char *memory;
} tl_span;

/* Walks over the spans that one tensor has in one chunk. */
typedef struct tl_spans {
    const tl_planned_tensor *tensor;
    uint64_t extent;
    uint64_t skipped; /* Of the first extent. */
    uint64_t bytes_left;
    tl_row row;
} tl_spans;

static inline tl_spans tl_spans_of(const tl_chunk *chunk, const tl_planned_tensor *tensor) {
    uint64_t from = 0;
    uint64_t to = 0;
    tl_chunk_share(chunk, tensor, &from, &to);
    tl_spans walk = {.tensor = tensor, .skipped = from, .bytes_left = to - from};
    if (tensor->layout.grid) {
        walk.extent = from / tensor->layout.extent;
        walk.skipped = from % tensor->layout.extent;
    }
    return walk;
}

static inline bool tl_next_span(tl_spans *walk, tl_span *span) {
    if (walk->bytes_left == 0)
        return false;
    const tl_planned_tensor *tensor = walk->tensor;
    tl_row *row = &walk->row;
    if (row->axis.count == 0)
        *row = tl_layout_row(&tensor->layout, walk->extent);
    span->offset = tensor->origin + row->source + walk->skipped;
    span->memory = tensor->data + tl_cast_size(tensor, row->target + walk->skipped);
    span->size = tl_min(tensor->layout.extent - walk->skipped, walk->bytes_left);
    walk->bytes_left -= span->size;
    walk->skipped = 0;
    walk->extent++;
    row->source += row->axis.stride;
    row->target += (uint64_t)row->axis.target_stride;
    row->axis.count--;
    return true;
}

/* Finds where the bytes of a read have landed, for offsets that only ever grow. */
typedef struct tl_finder {
    const struct iovec *vector;
    uint64_t offset; /* Of that vector in the file. */
} tl_finder;

/* Shortens `*size` to what lies in one piece. */
static inline const unsigned char *tl_find(tl_finder *finder, uint64_t offset, size_t *size) {
    while (offset - finder->offset >= finder->vector->iov_len)
        finder->offset += finder->vector++->iov_len;
    size_t inside = offset - finder->offset;
    *size = tl_min(*size, finder->vector->iov_len - inside);
    return (const unsigned char *)finder->vector->iov_base + inside;
}

#endif
