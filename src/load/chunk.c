#include "load/chunk.h"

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
        next->begin - previous->end > TL_NEAR)
        return false;
    /* A chunk of views is one range of one mapping. */
    return (next->home != TL_HOME_VIEW && previous->home != TL_HOME_VIEW) ||
           next->lease.buffer == previous->lease.buffer;
}

/* Two threads that fault the same huge page both clear one, and one of them for nothing. So a
 * chunk ends where its destination reaches a multiple of the request size. This returns the file
 * offset at which the tensor's memory reaches `boundary`, or `limit` if that comes first. */
static uint64_t limit_to(uintptr_t boundary, const tl_tensor *tensor, uint64_t limit) {
    uintptr_t start = (uintptr_t)tensor->data;
    return tl_min(limit, tensor->begin + (boundary > start ? boundary - start : 0));
}

tl_chunk tl_cursor_cut(tl_cursor *cursor, size_t admitted) {
    size_t first = cursor->next;
    const tl_tensor *tensor = cursor->sequence[first];
    uint64_t from = tl_pattern_seek(&tensor->pattern, cursor->offset);
    tl_chunk chunk = {.tensors = &cursor->sequence[first], .begin = tensor->begin + from};

    uint64_t limit = chunk.begin + cursor->request_size;
    const tl_buffer *home = tensor->pattern.grid ? NULL : tensor->lease.buffer;
    uintptr_t boundary = tl_round_up((uintptr_t)tensor->data + from + 1, cursor->request_size);
    if (home)
        limit = limit_to(boundary, tensor, limit);

    for (;; from = 0) {
        chunk.count = cursor->next + 1 - first;
        chunk.end = tl_min(limit, tensor->begin + tl_pattern_stretch_end(&tensor->pattern, from));
        if (chunk.end < tensor->end) {
            cursor->offset = chunk.end - tensor->begin;
            return chunk;
        }
        cursor->next++;
        cursor->offset = 0;
        const tl_tensor *next = tl_cursor_peek(cursor, admitted);
        if (!next || !can_follow(tensor, next))
            return chunk;
        if (next->lease.buffer == home && !next->pattern.grid)
            limit = limit_to(boundary, next, limit);
        if (next->begin >= limit)
            return chunk;
        tensor = next;
    }
}

void tl_chunk_share(const tl_chunk *chunk, const tl_tensor *tensor, uint64_t *from, uint64_t *to) {
    const tl_pattern *pattern = &tensor->pattern;
    *from = tl_pattern_bytes_before(pattern, tl_max(chunk->begin, tensor->begin) - tensor->begin);
    *to = tl_pattern_bytes_before(pattern, tl_max(chunk->end, tensor->begin) - tensor->begin);
}

uint64_t tl_estimate_chunks(const tl_plan *plan, size_t request_size) {
    uint64_t stretches = 0;
    uint64_t bytes = 0;
    const tl_tensor *previous = NULL;
    for (size_t i = 0; i < plan->count; i++) {
        const tl_tensor *tensor = plan->sequence[i];
        if (is_empty(tensor))
            continue;
        const tl_pattern *pattern = &tensor->pattern;
        uint64_t own = pattern->grid ? pattern->run_count / pattern->grid->stretch : 1;
        stretches += own - (previous && can_follow(previous, tensor));
        bytes += own * tl_pattern_stretch_end(pattern, 0);
        previous = tensor;
    }
    return stretches + bytes / request_size;
}
