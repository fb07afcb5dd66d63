/* A read's vectors cover its range of the file from end to end. Long spans of wanted bytes land
 * in their own destination; short ones, gaps and the edges of blocks land in staging.
 *
 * A direct read needs addresses that are aligned like its file offsets, and most files put their
 * tensors at no multiple of 64, let alone of a sector. Such a span lands a few bytes too high, and
 * is moved down afterwards. That costs no more than copying from staging would, and it leaves the
 * depth of the queue unlimited by memory. */
#include "load/scatter.h"

#include <string.h>

#include "format/cast.h"

/* Bytes that are contiguous both in the file and in memory. */
typedef struct span {
    uint64_t offset;
    size_t size; /* In the file. */
    unsigned char *memory;
} span;

/* Walks over the spans that one tensor has in one chunk. */
typedef struct walk {
    const tl_tensor *tensor;
    uint64_t run;
    uint64_t skipped; /* Of the first run. */
    uint64_t bytes_left;
    tl_row row;
} walk;

static walk walk_over(const tl_chunk *chunk, const tl_tensor *tensor) {
    uint64_t from = 0;
    uint64_t to = 0;
    tl_chunk_share(chunk, tensor, &from, &to);
    walk walk = {.tensor = tensor, .skipped = from, .bytes_left = to - from};
    if (tensor->pattern.grid) {
        walk.run = from / tensor->pattern.run;
        walk.skipped = from % tensor->pattern.run;
    }
    return walk;
}

static inline bool next_span(walk *walk, span *span) {
    if (walk->bytes_left == 0)
        return false;
    const tl_tensor *tensor = walk->tensor;
    tl_row *row = &walk->row;
    if (row->axis.count == 0)
        *row = tl_pattern_row(&tensor->pattern, walk->run);
    span->offset = tensor->origin + row->source + walk->skipped;
    span->memory = tensor->data + tl_tensor_cast_size(tensor, row->target + walk->skipped);
    span->size = tl_min(tensor->pattern.run - walk->skipped, walk->bytes_left);
    walk->bytes_left -= span->size;
    walk->skipped = 0;
    walk->run++;
    row->source += row->axis.stride;
    row->target += (uint64_t)row->axis.target_stride;
    row->axis.count--;
    return true;
}

typedef struct layout {
    const tl_landing *landing;
    size_t shortest; /* Below this, a vector of its own costs more than a copy. */
    int count;
    uint64_t covered; /* The file offset that the vectors have reached. */
    size_t staged;
} layout;

static void stage_up_to(layout *layout, uint64_t offset) {
    const tl_landing *landing = layout->landing;
    size_t size = offset - layout->covered;
    if (size > 0 && layout->staged + size <= landing->staging_size)
        landing->vectors[layout->count++] = (struct iovec){landing->staging + layout->staged, size};
    layout->staged += size;
    layout->covered = offset;
}

static void land(layout *layout, span span) {
    const tl_landing *landing = layout->landing;
    uint64_t begin = tl_round_up(span.offset, landing->block);
    size_t head = begin - span.offset;
    size_t shift = -((uintptr_t)span.memory + head) % landing->alignment;
    if (span.size < head + shift || layout->count + 3 > TL_MOST_VECTORS)
        return;
    size_t size = tl_round_down(span.size - head - shift, landing->block);
    if (size < layout->shortest)
        return;
    stage_up_to(layout, begin);
    landing->vectors[layout->count++] = (struct iovec){span.memory + head + shift, size};
    layout->covered += size;
}

static void land_spans(layout *layout, const tl_chunk *chunk) {
    span joined = {0};
    for (size_t i = 0; i < chunk->count; i++) {
        const tl_tensor *tensor = chunk->tensors[i];
        if (tl_tensor_is_cast(tensor) ||
            (tensor->pattern.grid && tensor->pattern.run < layout->shortest))
            continue;
        walk walk = walk_over(chunk, tensor);
        for (span next; next_span(&walk, &next);) {
            if (joined.memory && next.offset == joined.offset + joined.size &&
                next.memory == joined.memory + joined.size) {
                joined.size += next.size;
            } else {
                land(layout, joined);
                joined = next;
            }
        }
    }
    land(layout, joined);
}

bool tl_scatter(const tl_chunk *chunk, const tl_landing *landing, tl_read *read) {
    uint64_t offset = tl_round_down(chunk->begin, landing->block);
    *read = (tl_read){.offset = offset,
                      .vectors = landing->vectors,
                      .vector_count = 1,
                      .needed = chunk->end - offset,
                      .block = landing->block,
                      .is_view = chunk->tensors[0]->home == TL_HOME_VIEW};
    if (read->is_view) {
        const tl_tensor *first = chunk->tensors[0];
        landing->vectors[0] = (struct iovec){first->data + (offset - first->begin), read->needed};
        return true;
    }
    layout layout = {.landing = landing,
                     .shortest = landing->block > 1 ? 32 * TL_KIB : TL_KIB,
                     .covered = offset};
    land_spans(&layout, chunk);
    stage_up_to(&layout, tl_round_up(chunk->end, landing->block));
    read->vector_count = layout.count;
    return layout.staged <= landing->staging_size;
}

void tl_prefault_chunk(const tl_chunk *chunk) {
    unsigned char *begin = NULL;
    size_t size = 0;
    for (size_t i = 0; i < chunk->count; i++) {
        const tl_tensor *tensor = chunk->tensors[i];
        const tl_grid *grid = tensor->pattern.grid;
        uint64_t from = 0;
        uint64_t to = 0;
        tl_chunk_share(chunk, tensor, &from, &to);
        if (from == to || tensor->home == TL_HOME_VIEW || (grid && grid->first_target > 0))
            continue;
        from = tl_tensor_cast_size(tensor, from);
        to = tl_tensor_cast_size(tensor, to);
        /* A gap of less than a page has no page of its own, so bridging it faults nothing more. */
        if ((uintptr_t)(tensor->data + from) - ((uintptr_t)begin + size) >= 4 * TL_KIB) {
            tl_prefault(begin, size);
            begin = tensor->data + from;
        }
        size = (size_t)(tensor->data + to - begin);
    }
    tl_prefault(begin, size);
}

/* A step along the last dimension makes spans of one element, for which a call is too slow. */
static inline void move(unsigned char *to, const unsigned char *from, size_t size) {
    if (size == 2)
        memmove(to, from, 2);
    else if (size == 4)
        memmove(to, from, 4);
    else if (to != from)
        memmove(to, from, size);
}

/* Finds where the bytes of a read have landed, for offsets that only ever grow. */
typedef struct finder {
    const struct iovec *vector;
    uint64_t offset; /* Of that vector in the file. */
} finder;

/* Shortens `*size` to what lies in one piece. */
static inline const unsigned char *find(finder *finder, uint64_t offset, size_t *size) {
    while (offset - finder->offset >= finder->vector->iov_len)
        finder->offset += finder->vector++->iov_len;
    size_t inside = offset - finder->offset;
    *size = tl_min(*size, finder->vector->iov_len - inside);
    return (const unsigned char *)finder->vector->iov_base + inside;
}

static void sum(const tl_chunk *chunk, const tl_tensor *tensor, finder *finder) {
    uint64_t end = tl_min(chunk->end, tensor->end);
    for (uint64_t at = tl_max(chunk->begin, tensor->begin); at < end;) {
        size_t size = end - at;
        const unsigned char *bytes = find(finder, at, &size);
        tl_sums_add(&tensor->check->sums, at - tensor->check->base, bytes, size);
        at += size;
    }
}

/* What is to be cast lies in staging, and so in one piece. */
static void cast(const tl_chunk *chunk, const tl_tensor *tensor, finder *finder) {
    tl_dtype stored = tensor->stored->dtype;
    walk walk = walk_over(chunk, tensor);
    for (span span; next_span(&walk, &span);) {
        const unsigned char *bytes = find(finder, span.offset, &span.size);
        tl_cast(span.memory, tensor->info->dtype, bytes, stored,
                span.size * 8 / tl_dtype_bits(stored));
    }
}

static void copy(const tl_chunk *chunk, const tl_tensor *tensor, finder *finder) {
    walk walk = walk_over(chunk, tensor);
    for (span span; next_span(&walk, &span);) {
        while (span.size > 0) {
            size_t size = span.size;
            const unsigned char *bytes = find(finder, span.offset, &size);
            move(span.memory, bytes, size);
            span = (struct span){span.offset + size, span.size - size, span.memory + size};
        }
    }
}

/* In ascending order, a span that landed too high is summed and moved before anything overwrites
 * it. */
void tl_deliver(const tl_chunk *chunk, const tl_read *read) {
    finder for_sums = {read->vectors, read->offset};
    finder for_spans = for_sums;
    for (size_t i = 0; i < chunk->count; i++) {
        const tl_tensor *tensor = chunk->tensors[i];
        if (tensor->check)
            sum(chunk, tensor, &for_sums);
        if (tl_tensor_is_cast(tensor))
            cast(chunk, tensor, &for_spans);
        else if (!read->is_view)
            copy(chunk, tensor, &for_spans);
    }
}
