/* A read's vectors cover its range of the file from end to end. Long spans of wanted bytes land
 * in their own destination; short ones, gaps and the edges of blocks land in staging.
 *
 * A direct read needs addresses that are aligned like its file offsets, and most files put their
 * tensors at no multiple of 64, let alone of a sector. Such a span lands a few bytes too high, and
 * is moved down afterwards. That costs no more than copying from staging would, and it leaves the
 * depth of the queue unlimited by memory. */
#include "load/run/scatter.h"

#include <string.h>

#include "load/run/span.h"

typedef struct builder {
    const tl_landing *landing;
    size_t shortest; /* Below this, a vector of its own costs more than a copy. */
    int count;
    uint64_t covered; /* The file offset that the vectors have reached. */
    size_t staged;
} builder;

static void stage_up_to(builder *builder, uint64_t offset) {
    const tl_landing *landing = builder->landing;
    size_t size = offset - builder->covered;
    if (size > 0 && builder->staged + size <= landing->staging_size)
        landing->vectors[builder->count++] =
            (struct iovec){landing->staging + builder->staged, size};
    builder->staged += size;
    builder->covered = offset;
}

static void land(builder *builder, tl_span span) {
    const tl_landing *landing = builder->landing;
    uint64_t begin = tl_round_up(span.offset, landing->block);
    size_t head = begin - span.offset;
    size_t shift = -((uintptr_t)span.memory + head) % landing->alignment;
    if (span.size < head + shift || builder->count + 3 > TL_MOST_VECTORS)
        return;
    size_t size = tl_round_down(span.size - head - shift, landing->block);
    if (size < builder->shortest)
        return;
    stage_up_to(builder, begin);
    landing->vectors[builder->count++] = (struct iovec){span.memory + head + shift, size};
    builder->covered += size;
}

static void land_spans(builder *builder, const tl_chunk *chunk) {
    tl_span joined = {0};
    for (size_t i = 0; i < chunk->count; i++) {
        const tl_tensor *tensor = chunk->tensors[i];
        if (tl_tensor_is_cast(tensor) ||
            (tensor->is_on_gpu && (!builder->landing->reaches_gpu || tensor->check)) ||
            (tensor->layout.grid && tensor->layout.extent < builder->shortest))
            continue;
        if (tensor->is_on_gpu && i > 0 &&
            tensor->lease.buffer != chunk->tensors[i - 1]->lease.buffer) {
            land(builder, joined); /* Neighbouring allocations are not one range to a GPU. */
            joined = (tl_span){0};
        }
        tl_spans walk = tl_spans_of(chunk, tensor);
        for (tl_span next; tl_next_span(&walk, &next);) {
            if (joined.memory && next.offset == joined.offset + joined.size &&
                next.memory == joined.memory + joined.size) {
                joined.size += next.size;
            } else {
                land(builder, joined);
                joined = next;
            }
        }
    }
    land(builder, joined);
}

bool tl_scatter(const tl_chunk *chunk, const tl_landing *landing, tl_read *read) {
    uint64_t offset = tl_round_down(chunk->begin, landing->block);
    *read = (tl_read){.offset = offset,
                      .vectors = landing->vectors,
                      .vector_count = 1,
                      .needed = chunk->end - offset,
                      .block = landing->block,
                      .is_view = chunk->tensors[0]->memory_kind == TL_MEMORY_VIEW};
    if (read->is_view) {
        const tl_tensor *first = chunk->tensors[0];
        landing->vectors[0] = (struct iovec){first->data + (offset - first->begin), read->needed};
        return true;
    }
    builder builder = {.landing = landing,
                       .shortest =
                           landing->block > 1 || landing->reaches_gpu ? 32 * TL_KIB : TL_KIB,
                       .covered = offset};
    land_spans(&builder, chunk);
    stage_up_to(&builder, tl_round_up(chunk->end, landing->block));
    read->vector_count = builder.count;
    return builder.staged <= landing->staging_size;
}

void tl_prefault_chunk(const tl_chunk *chunk) {
    unsigned char *begin = NULL;
    size_t size = 0;
    for (size_t i = 0; i < chunk->count; i++) {
        const tl_tensor *tensor = chunk->tensors[i];
        const tl_grid *grid = tensor->layout.grid;
        uint64_t from = 0;
        uint64_t to = 0;
        tl_chunk_share(chunk, tensor, &from, &to);
        if (from == to || tensor->memory_kind == TL_MEMORY_VIEW || tensor->is_on_gpu ||
            (grid && grid->first_target > 0))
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

static void sum(const tl_chunk *chunk, const tl_tensor *tensor, tl_finder *finder) {
    uint64_t end = tl_min(chunk->end, tensor->end);
    for (uint64_t at = tl_max(chunk->begin, tensor->begin); at < end;) {
        size_t size = end - at;
        const unsigned char *bytes = tl_find(finder, at, &size);
        tl_sums_add(&tensor->check->sums, at - tensor->check->base, bytes, size);
        at += size;
    }
}

/* What is to be cast lies in staging, and so in one piece. */
static void cast(const tl_chunk *chunk, const tl_tensor *tensor, tl_finder *finder) {
    tl_dtype stored = tensor->stored->dtype;
    tl_spans walk = tl_spans_of(chunk, tensor);
    for (tl_span span; tl_next_span(&walk, &span);) {
        const unsigned char *bytes = tl_find(finder, span.offset, &span.size);
        tl_cast_counting(span.memory, tensor->info->dtype, bytes, stored,
                         span.size * 8 / tl_dtype_bits(stored), &tensor->sliced->loss);
    }
}

static void copy(const tl_chunk *chunk, const tl_tensor *tensor, tl_finder *finder) {
    tl_spans walk = tl_spans_of(chunk, tensor);
    for (tl_span span; tl_next_span(&walk, &span);) {
        while (span.size > 0) {
            size_t size = span.size;
            const unsigned char *bytes = tl_find(finder, span.offset, &size);
            move(span.memory, bytes, size);
            span = (tl_span){span.offset + size, span.size - size, span.memory + size};
        }
    }
}

/* In ascending order, a span that landed too high is summed and moved before anything overwrites
 * it. */
void tl_deliver(const tl_chunk *chunk, const tl_read *read) {
    tl_finder for_sums = {read->vectors, read->offset};
    tl_finder for_spans = for_sums;
    for (size_t i = 0; i < chunk->count; i++) {
        const tl_tensor *tensor = chunk->tensors[i];
        if (tensor->check)
            sum(chunk, tensor, &for_sums);
        if (tensor->is_on_gpu)
            continue;
        if (tl_tensor_is_cast(tensor))
            cast(chunk, tensor, &for_spans);
        else if (!read->is_view)
            copy(chunk, tensor, &for_spans);
    }
}
