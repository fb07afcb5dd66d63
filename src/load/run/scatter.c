/* A read's vectors cover its range of the file from end to end. Long spans of wanted bytes land
 * in their own destination; short ones, gaps and the edges of blocks land in staging.
 *
 * A direct read needs addresses that are aligned like its file offsets, and most files put their
 * tensors at no multiple of 64, let alone of a sector. Such a span lands a few bytes too high, and
 * is moved down afterwards. That costs no more than copying from staging would, and it leaves the
 * depth of the queue unlimited by memory. But memory that the caller has filled before is mostly in
 * small pages, which cut a direct read into many small requests. There, staging is faster. */
#include "load/run/scatter.h"

#include "load/run/span.h"

typedef struct builder {
    const tl_read *read;
    struct iovec staging;
    struct iovec *vectors;
    size_t shortest; /* Below this, a vector of its own costs more than a copy. */
    bool may_shift;
    int count;
    uint64_t covered; /* The file offset that the vectors have reached. */
    size_t staged;
} builder;

static void stage_up_to(builder *builder, uint64_t offset) {
    size_t size = offset - builder->covered;
    if (size > 0 && builder->staged + size <= builder->staging.iov_len)
        builder->vectors[builder->count++] =
            (struct iovec){(char *)builder->staging.iov_base + builder->staged, size};
    builder->staged += size;
    builder->covered = offset;
}

static void land(builder *builder, tl_span span) {
    const tl_read *read = builder->read;
    uint64_t begin = tl_round_up(span.offset, read->block);
    size_t head = begin - span.offset;
    size_t shift = -((uintptr_t)span.memory + head) % read->alignment;
    if ((shift > 0 && !builder->may_shift) || span.size < head + shift ||
        builder->count + 3 > TL_MOST_VECTORS)
        return;
    size_t size = tl_round_down(span.size - head - shift, read->block);
    if (size < builder->shortest)
        return;
    stage_up_to(builder, begin);
    builder->vectors[builder->count++] = (struct iovec){span.memory + head + shift, size};
    builder->covered += size;
}

static void land_spans(builder *builder, const tl_chunk *chunk) {
    bool is_addressable = chunk->tensors[0]->destination->ops->is_addressable;
    tl_span joined = {0};
    for (size_t i = 0; i < chunk->count; i++) {
        const tl_planned_tensor *tensor = chunk->tensors[i];
        if (tl_is_cast(tensor) ||
            (!is_addressable && (!builder->read->reaches_device || tl_is_checked(tensor))) ||
            (tensor->layout.grid && tensor->layout.extent < builder->shortest))
            continue;
        if (!is_addressable && i > 0 &&
            tensor->lease.buffer != chunk->tensors[i - 1]->lease.buffer) {
            land(builder, joined); /* Neighbouring allocations are not one range to a device. */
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

bool tl_scatter(const tl_chunk *chunk, struct iovec staging, struct iovec *vectors, bool may_shift,
                tl_read *read) {
    const tl_planned_tensor *first = chunk->tensors[0];
    uint64_t offset = tl_round_down(chunk->begin, read->block);
    size_t shortest = read->block > 1 || read->reaches_device ? 32 * TL_KIB : TL_KIB;
    builder builder = {read, staging, vectors, shortest, may_shift, .covered = offset};
    if (first->memory_kind == TL_MEMORY_VIEW) {
        vectors[builder.count++] =
            (struct iovec){first->data + (offset - first->begin), chunk->end - offset};
    } else if (read->in_memory) {
        vectors[builder.count++] = (struct iovec){(void *)read->in_memory, chunk->end - offset};
    } else {
        land_spans(&builder, chunk);
        stage_up_to(&builder, tl_round_up(chunk->end, read->block));
    }
    if (builder.staged > staging.iov_len)
        return false;
    read->offset = offset;
    read->vectors = vectors;
    read->vector_count = builder.count;
    read->needed = chunk->end - offset;
    read->is_view = first->memory_kind == TL_MEMORY_VIEW;
    return true;
}

bool tl_prefault_chunk(const tl_chunk *chunk) {
    bool found_resident = false;
    unsigned char *begin = NULL;
    size_t size = 0;
    for (size_t i = 0; i < chunk->count; i++) {
        const tl_planned_tensor *tensor = chunk->tensors[i];
        const tl_grid *grid = tensor->layout.grid;
        uint64_t from = 0;
        uint64_t to = 0;
        tl_chunk_share(chunk, tensor, &from, &to);
        if (from == to || tensor->memory_kind == TL_MEMORY_VIEW || tensor->has_gaps ||
            tensor->lease.buffer->is_resident || !tensor->destination->ops->is_addressable ||
            (grid && grid->first_target > 0))
            continue;
        from = tl_cast_size(tensor, from);
        to = tl_cast_size(tensor, to);
        if (!tensor->lease.buffer->is_ours && tl_seems_resident(tensor->data + from, to - from)) {
            found_resident = true;
            continue;
        }
        /* A gap of less than a page has no page of its own, so bridging it faults nothing more. */
        if ((uintptr_t)(tensor->data + from) - ((uintptr_t)begin + size) >= 4 * TL_KIB) {
            tl_prefault(begin, size);
            begin = tensor->data + from;
        }
        size = (size_t)(tensor->data + to - begin);
    }
    tl_prefault(begin, size);
    return found_resident;
}
