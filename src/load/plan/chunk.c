#include "load/plan/chunk.h"

static bool is_empty(const tl_tensor *tensor) {
    return tensor->begin == tensor->end;
}

const tl_tensor *tl_cursor_peek(tl_cursor *cursor, size_t limit) {
    while (cursor->next < limit && is_empty(cursor->sequence[cursor->next]))
        cursor->next++;
    return cursor->next < limit ? cursor->sequence[cursor->next] : NULL;
}

static bool can_follow(const tl_tensor *previous, const tl_tensor *next) {
    if (next->info->shard != previous->info->shard || next->begin < previous->end ||
        next->begin - previous->end > TL_NEAR || next->is_on_gpu != previous->is_on_gpu)
        return false;
    /* A chunk of views is one range of one mapping. */
    return (next->memory_kind != TL_MEMORY_VIEW && previous->memory_kind != TL_MEMORY_VIEW) ||
           next->lease.buffer == previous->lease.buffer;
}

static uint64_t past_origin(const tl_tensor *tensor, uint64_t offset) {
    return tl_max(offset, tensor->origin) - tensor->origin;
}

/* These work on offsets in the file. A verified tensor is read in whole blocks. */

static uint64_t block_start(const tl_tensor *tensor, uint64_t offset) {
    const tl_check *check = tensor->check;
    return check ? check->base + tl_round_down(offset - check->base, check->sums.block_size)
                 : offset;
}

static uint64_t next_wanted(const tl_tensor *tensor, uint64_t offset) {
    uint64_t from = past_origin(tensor, block_start(tensor, offset));
    return tensor->origin + tl_layout_seek(&tensor->layout, from);
}

static uint64_t stretch_end(const tl_tensor *tensor, uint64_t offset) {
    if (!tensor->layout.grid)
        return tensor->end;
    uint64_t from = next_wanted(tensor, offset) - tensor->origin;
    uint64_t end = tensor->origin + tl_layout_stretch_end(&tensor->layout, from);
    return tensor->check
               ? tl_min(block_start(tensor, end - 1) + tensor->check->sums.block_size, tensor->end)
               : end;
}

/* A cast takes whole elements. */
static uint64_t element_end(const tl_tensor *tensor, uint64_t offset) {
    if (!tl_tensor_is_cast(tensor) || offset <= tensor->origin)
        return offset;
    return tensor->origin +
           tl_round_up(offset - tensor->origin, tl_dtype_bits(tensor->stored->dtype) / 8);
}

/* Two threads that fault the same huge page both clear one, and one of them for nothing. So a
 * chunk ends where its destination reaches a multiple of the request size. This returns the file
 * offset at which the tensor's memory reaches `boundary`, or `limit` if that comes first. */
static uint64_t limit_to(uintptr_t boundary, const tl_tensor *tensor, uint64_t limit) {
    uintptr_t start = (uintptr_t)tensor->data;
    if (boundary <= start)
        return tl_min(limit, tensor->begin);
    uint64_t distance = boundary - start;
    if (tl_tensor_is_cast(tensor))
        distance = (distance * tl_dtype_bits(tensor->stored->dtype) - 1) /
                       tl_dtype_bits(tensor->info->dtype) +
                   1;
    return tl_min(limit, tensor->origin + distance);
}

tl_chunk tl_cursor_next(tl_cursor *cursor, size_t admitted) {
    size_t first = cursor->next;
    const tl_tensor *tensor = cursor->sequence[first];
    uint64_t from = tensor->begin + cursor->offset;
    from = tl_max(from, block_start(tensor, next_wanted(tensor, from)));
    tl_chunk chunk = {.tensors = &cursor->sequence[first], .begin = from};

    uint64_t limit = from + cursor->request_size;
    const tl_buffer *memory_kind =
        tensor->layout.grid || tensor->is_on_gpu ? NULL : tensor->lease.buffer;
    uintptr_t filled =
        (uintptr_t)tensor->data + tl_tensor_cast_size(tensor, past_origin(tensor, from));
    uintptr_t boundary = tl_round_up(filled + 1, cursor->request_size);
    if (memory_kind)
        limit = limit_to(boundary, tensor, limit);
    else if (tensor->is_on_gpu) /* So that no block is read twice. */
        limit = tl_round_down(limit, 4 * TL_KIB);

    for (;; from = tensor->begin) {
        chunk.count = cursor->next + 1 - first;
        chunk.end = tl_min(element_end(tensor, limit), stretch_end(tensor, from));
        if (chunk.end < tensor->end) {
            cursor->offset = chunk.end - tensor->begin;
            return chunk;
        }
        cursor->next++;
        cursor->offset = 0;
        const tl_tensor *next = tl_cursor_peek(cursor, admitted);
        if (!next || !can_follow(tensor, next))
            return chunk;
        if (memory_kind && next->lease.buffer == memory_kind && !next->layout.grid)
            limit = limit_to(boundary, next, limit);
        if (next->begin >= limit)
            return chunk;
        tensor = next;
    }
}

void tl_chunk_share(const tl_chunk *chunk, const tl_tensor *tensor, uint64_t *from, uint64_t *to) {
    *from = tl_layout_bytes_before(&tensor->layout, past_origin(tensor, chunk->begin));
    *to = tl_layout_bytes_before(&tensor->layout, past_origin(tensor, chunk->end));
}

uint64_t tl_estimate_chunks(const tl_plan *plan, size_t request_size) {
    uint64_t stretches = 0;
    uint64_t bytes = 0;
    const tl_tensor *previous = NULL;
    for (size_t i = 0; i < plan->count; i++) {
        const tl_tensor *tensor = plan->sequence[i];
        if (is_empty(tensor))
            continue;
        const tl_layout *layout = &tensor->layout;
        uint64_t own = layout->grid ? layout->extent_count / layout->grid->stretch : 1;
        stretches += own - (previous && can_follow(previous, tensor));
        bytes += own * (stretch_end(tensor, tensor->begin) - tensor->begin);
        previous = tensor;
    }
    return stretches + bytes / request_size;
}
