#include "load/plan/chunk.h"

#include "load/plan/options.h"

static bool is_empty(const tl_planned_tensor *tensor) {
    return tensor->begin == tensor->end;
}

const tl_planned_tensor *tl_cursor_peek(tl_cursor *cursor, size_t limit) {
    while (cursor->next < limit && is_empty(cursor->sequence[cursor->next]))
        cursor->next++;
    return cursor->next < limit ? cursor->sequence[cursor->next] : NULL;
}

static bool can_follow(const tl_planned_tensor *previous, const tl_planned_tensor *next) {
    if (next->source != previous->source || next->begin < previous->end ||
        next->begin - previous->end > TL_NEAR || next->destination != previous->destination)
        return false;
    /* A chunk of views is one range of one mapping. */
    return (next->memory_kind != TL_MEMORY_VIEW && previous->memory_kind != TL_MEMORY_VIEW) ||
           next->lease.buffer == previous->lease.buffer;
}

static uint64_t past_origin(const tl_planned_tensor *tensor, uint64_t offset) {
    return tl_max(offset, tensor->origin) - tensor->origin;
}

/* These work on offsets in the file. A verified tensor is read in whole blocks. */

static uint64_t block_start(const tl_planned_tensor *tensor, uint64_t offset) {
    const tl_check *check = tensor->check;
    return check ? check->base + tl_round_down(offset - check->base, check->sums.block_size)
                 : offset;
}

static uint64_t next_wanted(const tl_planned_tensor *tensor, uint64_t offset) {
    uint64_t from = past_origin(tensor, block_start(tensor, offset));
    return tensor->origin + tl_layout_seek(&tensor->layout, from);
}

static uint64_t stretch_end(const tl_planned_tensor *tensor, uint64_t offset) {
    if (!tensor->layout.grid)
        return tensor->end;
    uint64_t from = next_wanted(tensor, offset) - tensor->origin;
    uint64_t end = tensor->origin + tl_layout_stretch_end(&tensor->layout, from);
    return tensor->check
               ? tl_min(block_start(tensor, end - 1) + tensor->check->sums.block_size, tensor->end)
               : end;
}

/* A cast takes whole elements, and so does a patch. */
static uint64_t element_end(const tl_planned_tensor *tensor, uint64_t offset) {
    if (!(tl_is_cast(tensor) || tl_has_patches(tensor)) || offset <= tensor->begin)
        return offset;
    return tensor->begin + tl_round_up(offset - tensor->begin, tl_word_size(tensor->stored->dtype));
}

/* Two threads that fault the same huge page both clear one, and one of them for nothing. So a
 * chunk ends where its destination reaches a multiple of the request size. This returns the file
 * offset at which the tensor's memory reaches `boundary`, or `limit` if that comes first. */
static uint64_t limit_to(uintptr_t boundary, const tl_planned_tensor *tensor, uint64_t limit) {
    uintptr_t start = (uintptr_t)tensor->data;
    if (boundary <= start)
        return tl_min(limit, tensor->begin);
    uint64_t distance = boundary - start;
    if (tl_is_cast(tensor))
        distance = (distance * tl_dtype_bits(tensor->stored->dtype) - 1) /
                       tl_dtype_bits(tensor->info->dtype) +
                   1;
    return tl_min(limit, tensor->origin + distance);
}

tl_chunk tl_cursor_next(tl_cursor *cursor, size_t admitted) {
    size_t first = cursor->next;
    const tl_planned_tensor *tensor = cursor->sequence[first];
    uint64_t from = tensor->begin + cursor->offset;
    from = tl_max(from, block_start(tensor, next_wanted(tensor, from)));
    tl_chunk chunk = {.tensors = &cursor->sequence[first], .begin = from};

    uint64_t limit = from + cursor->request_size;
    bool is_addressable = tensor->destination->ops->is_addressable;
    const tl_buffer *buffer = tensor->layout.grid || !is_addressable ? NULL : tensor->lease.buffer;
    uintptr_t filled = (uintptr_t)tensor->data + tl_cast_size(tensor, past_origin(tensor, from));
    uintptr_t boundary = tl_round_up(filled + 1, cursor->request_size);
    if (buffer)
        limit = limit_to(boundary, tensor, limit);
    else if (!is_addressable) /* So that no block is read twice. */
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
        const tl_planned_tensor *next = tl_cursor_peek(cursor, admitted);
        if (!next || !can_follow(tensor, next))
            return chunk;
        if (buffer && next->lease.buffer == buffer && !next->layout.grid)
            limit = limit_to(boundary, next, limit);
        if (next->begin >= limit)
            return chunk;
        tensor = next;
    }
}

void tl_chunk_share(const tl_chunk *chunk, const tl_planned_tensor *tensor, uint64_t *from,
                    uint64_t *to) {
    *from = tl_layout_bytes_before(&tensor->layout, past_origin(tensor, chunk->begin));
    *to = tl_layout_bytes_before(&tensor->layout, past_origin(tensor, chunk->end));
}

uint64_t tl_chunk_bytes(const tl_chunk *chunk) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < chunk->count; i++) {
        uint64_t from = 0;
        uint64_t to = 0;
        tl_chunk_share(chunk, chunk->tensors[i], &from, &to);
        bytes += tl_cast_size(chunk->tensors[i], to - from);
    }
    return bytes;
}

/* They are spread evenly over what the plan wants of its first source. */
static void take_samples(const tl_plan *plan, tl_workload *workload) {
    const tl_source *source = tl_plan_first_source(plan);
    if (!source)
        return;
    size_t most = TL_COUNT_OF(workload->samples);
    uint64_t step = tl_min(plan->stored_bytes, source->size) / most + 1;
    uint64_t passed = 0;
    for (size_t i = 0, *count = &workload->sample_count; i < plan->count && *count < most; i++) {
        const tl_planned_tensor *tensor = plan->sequence[i];
        uint64_t size =
            tensor->source == source ? tensor->layout.extent * tensor->layout.extent_count : 0;
        for (; *count < most && *count * step < passed + size; ++*count)
            workload->samples[*count] = tensor->begin + *count * step - passed;
        passed += size;
    }
}

tl_workload tl_workload_of(const tl_plan *plan, const tl_load_options *options) {
    const tl_model *model = plan->model;
    tl_workload workload = {model->path,
                            options,
                            model->sources,
                            model->shard_count,
                            .stored_bytes = plan->stored_bytes,
                            .bytes = plan->bytes,
                            .owned_bytes = plan->owned_bytes,
                            .budget = plan->mode.is_stream ? tl_stream_budget(options) : UINT64_MAX,
                            .drive_count = 1,
                            .is_stream = plan->mode.is_stream};
    uint64_t plain_bytes = 0;
    const tl_planned_tensor *previous = NULL;
    for (size_t i = 0; i < plan->count; i++) {
        const tl_planned_tensor *tensor = plan->sequence[i];
        if (is_empty(tensor))
            continue;
        const tl_layout *layout = &tensor->layout;
        uint64_t own = layout->grid ? layout->extent_count / layout->grid->stretch : 1;
        workload.ranges += own - (previous && can_follow(previous, tensor));
        workload.range_bytes += own * (stretch_end(tensor, tensor->begin) - tensor->begin);
        workload.drive_count +=
            previous && !plan->mode.is_stream && tensor->source->drive > previous->source->drive;
        if (tl_is_verbatim(tensor) && !tl_has_patches(tensor) && tensor->info->size >= 256 * TL_KIB)
            plain_bytes += tensor->info->size;
        previous = tensor;
    }
    workload.is_plain = plan->bytes - plain_bytes <= plan->bytes / 16;
    take_samples(plan, &workload);
    return workload;
}
