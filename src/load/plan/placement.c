#include "load/plan/placement.h"

#include "base/error.h"
#include "base/heap.h"
#include "os/system.h"

/* A direct read lands exactly in place when a tensor has the same offset within a page in memory
 * as in the file. That takes up to a page of padding, which only large tensors repay. */
#define PAGE (4 * TL_KIB)
#define WORTH_PADDING (256 * TL_KIB)
#define PADDING_BUDGET (16 * TL_MIB)

tl_placer tl_placer_for(tl_plan *plan, const tl_load_options *options) {
    return (tl_placer){plan, plan->mode.is_stream ? 64 * TL_MIB : TL_GIB, PADDING_BUDGET,
                       .recycles = plan->mode.is_stream
                                       ? plan->context != NULL
                                       : tl_context_would_keep(plan->context, plan->owned_bytes),
                       options};
}

static bool lacks(const tl_planned_tensor *tensor, tl_memory_kind memory_kind) {
    return tensor->memory_kind == memory_kind && !tensor->data && tensor->info->size > 0;
}

/* Returns where the tensor goes in a buffer that has `used` bytes taken. */
static size_t offset_after(const tl_plan *plan, size_t used, const tl_planned_tensor *tensor,
                           size_t *padding_left) {
    size_t alignment = tl_plan_alignment(plan, tensor);
    size_t offset = tl_round_up(used, alignment);
    size_t padding = (tensor->origin - offset) % PAGE;
    /* The first one decides for all the small tensors that follow it without a gap. */
    uint64_t gain = used == 0 ? plan->owned_bytes : tensor->info->size;
    if (!tl_is_verbatim(tensor) || !tensor->destination->ops->is_addressable ||
        padding % alignment != 0 || gain < WORTH_PADDING || padding > *padding_left)
        return offset;
    *padding_left -= padding;
    return offset + padding;
}

/* Neighbours with the same kind of memory that will share a buffer. */
typedef struct group {
    tl_planned_tensor **first;
    tl_planned_tensor **last;
    tl_memory_kind memory_kind;
    bool is_committed; /* As its destination says. */
    bool is_for_stream;
    bool recycles;
    size_t members;
    uint64_t origin; /* For views, the file offset at which the buffer starts. */
    size_t size;
} group;

/* Committed memory comes in huge pages and goes only as a whole. So a tensor there stands alone
 * if its last page wastes less than a hundredth, and the others share until theirs does, which it
 * must by 200 MiB. A stream cares more for giving memory back at once. */
static bool fills_its_pages(uint64_t size) {
    return size > 0 && tl_round_up(size, TL_HUGE_PAGE) - size <= size / 100;
}

static bool stands_alone(const group *group, const tl_planned_tensor *tensor) {
    uint64_t size = tensor->info->size;
    if (!group->is_committed)
        return group->recycles && size >= TL_WORTH_RECYCLING;
    return fills_its_pages(size) || (group->is_for_stream && size >= TL_HUGE_PAGE);
}

static bool joins(const group *group, const tl_planned_tensor *tensor) {
    return lacks(tensor, group->memory_kind) &&
           (tensor == *group->first || !stands_alone(group, tensor));
}

static bool is_complete(const tl_placer *placer, const group *group) {
    if (group->members > 0 && stands_alone(group, *group->first))
        return true;
    return group->is_committed ? fills_its_pages(group->size) : group->size >= placer->buffer_size;
}

static group gather(const tl_placer *placer, size_t from, size_t to) {
    tl_planned_tensor **sequence = placer->plan->sequence;
    const tl_planned_tensor *first = sequence[from];
    group group = {.first = &sequence[from],
                   .memory_kind = first->memory_kind,
                   .is_committed = first->destination->ops->commits_memory,
                   .is_for_stream = placer->plan->mode.is_stream,
                   .recycles = placer->recycles && first->memory_kind == TL_MEMORY_OWNED,
                   .origin = tl_round_down(first->begin, tl_sys_page_size())};
    size_t padding_left = placer->padding_left;
    size_t end = group.is_committed && group.is_for_stream ? to : placer->plan->count;
    for (size_t i = from; i < end && !is_complete(placer, &group); i++) {
        const tl_planned_tensor *tensor = sequence[i];
        if (!joins(&group, tensor))
            continue;
        if (group.memory_kind == TL_MEMORY_OWNED)
            group.size =
                offset_after(placer->plan, group.size, tensor, &padding_left) + tensor->info->size;
        else if (tensor->source == first->source && tensor->begin >= group.origin + group.size)
            group.size = tensor->end - group.origin;
        else
            break;
        group.last = &sequence[i];
        group.members++;
    }
    return group;
}

static tl_status make_buffer(const tl_plan *plan, const group *group, tl_buffer **buffer,
                             tl_error *error) {
    if (group->memory_kind == TL_MEMORY_VIEW)
        return tl_source_map((*group->first)->source, group->origin, group->size,
                             tl_plan_is_sparse(plan), buffer, error);
    tl_status status = plan->destination->ops->allocate(
        plan->destination, group->size, plan->alignment,
        plan->mode.is_alone || stands_alone(group, *group->first), buffer, error);
    if (status != TL_OK)
        tl_error_prefix_path(error, plan->model->path);
    return status;
}

static void assign_memory(tl_placer *placer, const group *group, tl_buffer *buffer) {
    size_t used = 0;
    for (tl_planned_tensor **member = group->first; member <= group->last; member++) {
        tl_planned_tensor *tensor = *member;
        if (!joins(group, tensor))
            continue;
        size_t offset = group->memory_kind == TL_MEMORY_VIEW
                            ? tensor->begin - group->origin
                            : offset_after(placer->plan, used, tensor, &placer->padding_left);
        used = offset + tensor->info->size;
        tensor->data = buffer->data + offset;
        tensor->lease = tl_lease_take(buffer, offset, tensor->info->size);
        tensor->ends_buffer = member == group->last && group->memory_kind == TL_MEMORY_OWNED;
    }
}

static tl_status place_group(tl_placer *placer, size_t from, size_t to, tl_error *error) {
    group group = gather(placer, from, to);
    tl_buffer *buffer = NULL;
    tl_status status = make_buffer(placer->plan, &group, &buffer, error);
    if (status != TL_OK)
        return status;
    if (tl_buffer_divide(buffer, group.members))
        assign_memory(placer, &group, buffer);
    else
        status = tl_fail_memory(error);
    tl_buffer_release(buffer);
    return status;
}

static tl_status ask_allocator(const tl_placer *placer, tl_planned_tensor *tensor,
                               tl_error *error) {
    const tl_load_options *options = placer->options;
    const tl_tensor_info *info = tensor->info;
    void *owner = NULL;
    void *data = options->allocate(options->allocator_context, info, &owner);
    tl_buffer *buffer = NULL;
    tl_status status = TL_ERROR_MEMORY;
    if (data)
        status = tl_buffer_wrap(tl_device_of(tensor->destination->gpu), data, info->size, &buffer,
                                error);
    else
        tl_error_set(error, status, "tensor \"%s\": the allocator has no memory for it",
                     tl_show(info->name).text);
    if (!buffer) {
        if (data && options->release)
            options->release(owner);
        tl_error_prefix_path(error, placer->plan->model->path);
        return status;
    }
    buffer->release = options->release;
    buffer->owner = owner;
    tensor->data = data;
    tensor->lease = (tl_lease){.buffer = buffer};
    return TL_OK;
}

/* It is only a hint, so it may be left out when memory is short. */
static void announce(const tl_placer *placer, size_t count) {
    const tl_tensor_info **wanted = tl_allocate(count - placer->placed, sizeof(tl_tensor_info *));
    size_t length = 0;
    for (size_t i = placer->placed; wanted && i < count; i++) {
        if (lacks(placer->plan->sequence[i], TL_MEMORY_OWNED))
            wanted[length++] = placer->plan->sequence[i]->info;
    }
    if (length > 1)
        placer->options->reserve(placer->options->allocator_context, wanted, length);
    free(wanted);
}

tl_status tl_place(tl_placer *placer, size_t count, tl_error *error) {
    if (placer->options->allocate && placer->options->reserve && count > placer->placed + 1)
        announce(placer, count);
    tl_views *views = placer->plan->mode.views;
    tl_status status = TL_OK;
    for (; placer->placed < count && status == TL_OK; placer->placed++) {
        tl_planned_tensor *tensor = placer->plan->sequence[placer->placed];
        if (views && lacks(tensor, TL_MEMORY_VIEW)) {
            status = tl_views_lease(&views[tensor->info->shard], tensor->begin, tensor->info->size,
                                    &tensor->lease, error);
            tensor->data = status == TL_OK ? tensor->lease.buffer->data + tensor->begin : NULL;
        } else if (lacks(tensor, tensor->memory_kind)) {
            status = placer->options->allocate ? ask_allocator(placer, tensor, error)
                                               : place_group(placer, placer->placed, count, error);
        }
    }
    return status;
}
