/* Cutting a plan into reads, one at a time: near ranges are merged and large ones split. */
#ifndef TL_LOAD_PLAN_CHUNK_H
#define TL_LOAD_PLAN_CHUNK_H

#include "load/plan/plan.h"

/* A chunk ends on a whole element, so it may pass the request size by less than this. */
#define TL_LARGEST_ELEMENT 8

/* One range of one source. It holds parts of neighbouring tensors, and the gaps between them. */
typedef struct tl_chunk {
    tl_planned_tensor *const *tensors; /* Empty ones may be among them, but are never first. */
    size_t count;
    uint64_t begin;
    uint64_t end;
} tl_chunk;

typedef struct tl_cursor {
    tl_planned_tensor *const *sequence;
    size_t next;     /* Every tensor before this one is in some chunk, whole. */
    uint64_t offset; /* How much of the next one's range is. */
    size_t request_size;
} tl_cursor;

/* Returns the tensor that the next chunk starts in, or NULL if none is left before `limit`. */
const tl_planned_tensor *tl_cursor_peek(tl_cursor *cursor, size_t limit);

/* Cuts the chunk that a peek has just promised. The tensors before `limit` are placed. */
tl_chunk tl_cursor_next(tl_cursor *cursor, size_t limit);

/* Finds which of a tensor's stored bytes a chunk has, counting them in the file's order. */
void tl_chunk_share(const tl_chunk *chunk, const tl_planned_tensor *tensor, uint64_t *from,
                    uint64_t *to);

/* Returns what the tensors' bytes in a chunk come to in memory. */
uint64_t tl_chunk_bytes(const tl_chunk *chunk);

/* Sums the plan up for its sources. It borrows the options, and has no first handle yet. */
tl_workload tl_workload_of(const tl_plan *plan, const tl_load_options *options);

#endif
