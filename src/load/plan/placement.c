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
    return (tl_placer){plan,
                       plan->mode.is_stream ? 64 * TL_MIB : TL_GIB,
                       PADDING_BUDGET,
                       options->allocate,
                       options->release,
                       options->allocator_context};
}

static bool lacks(const tl_tensor *tensor, tl_memory_kind memory_kind) {
    return tensor->memory_kind == memory_kind && !tensor->data && tensor->info->size > 0;
}

/* Returns where the tensor goes in a buffer that has `used` bytes taken. */
static size_t offset_after(size_t used, const tl_tensor *tensor, size_t *padding_left) {
    size_t alignment = tl_tensor_alignment(tensor);
    size_t offset = tl_round_up(used, alignment);
    size_t padding = (tensor->origin - offset) % PAGE;
    /* The first one decides for all the small tensors that follow it without a gap. */
    uint64_t gain = used == 0 ? tensor->plan->owned_bytes : tensor->info->size;
    if (tensor->layout.grid || tl_tensor_is_cast(tensor) || tensor->is_on_gpu ||
        padding % alignment != 0 || gain < WORTH_PADDING || padding > *padding_left)
        return offset;
    *padding_left -= padding;
    return offset + padding;
}

/* Neighbours with the same kind of home that will share a buffer. */
typedef struct group {
    tl_tensor **first;
    tl_tensor **last;
    tl_memory_kind memory_kind;
    size_t members;
    uint64_t origin; /* For views, the file offset at which the buffer starts. */
    size_t size;
} group;

/* A GPU allocates in huge pages and frees only whole allocations. So a tensor there stands alone
 * if its last page wastes less than a hundredth, and the others share until theirs does, which it
 * must by 200 MiB. A stream cares more for giving memory back at once. */
static bool fills_its_pages(uint64_t size) {
    return size > 0 && tl_round_up(size, TL_HUGE_PAGE) - size <= size / 100;
}

static bool stands_alone(const tl_tensor *tensor) {
    uint64_t size = tensor->info->size;
    return tensor->is_on_gpu &&
           (fills_its_pages(size) || (tensor->plan->mode.is_stream && size >= TL_HUGE_PAGE));
}

static bool joins(const group *group, const tl_tensor *tensor) {
    return lacks(tensor, group->memory_kind) && (tensor == *group->first || !stands_alone(tensor));
}

static bool is_complete(const tl_placer *placer, const group *group) {
    if (!(*group->first)->is_on_gpu)
        return group->size >= placer->buffer_size;
    return fills_its_pages(group->size) || (group->members > 0 && stands_alone(*group->first));
}

static group gather(const tl_placer *placer, size_t from, size_t to) {
    tl_tensor **sequence = placer->plan->sequence;
    const tl_tensor *first = sequence[from];
    group group = {.first = &sequence[from],
                   .memory_kind = first->memory_kind,
                   .origin = tl_round_down(first->begin, tl_sys_page_size())};
    size_t padding_left = placer->padding_left;
    size_t end = first->is_on_gpu && placer->plan->mode.is_stream ? to : placer->plan->count;
    for (size_t i = from; i < end && !is_complete(placer, &group); i++) {
        const tl_tensor *tensor = sequence[i];
        if (!joins(&group, tensor))
            continue;
        if (group.memory_kind == TL_MEMORY_OWNED)
            group.size = offset_after(group.size, tensor, &padding_left) + tensor->info->size;
        else if (tensor->info->shard == first->info->shard &&
                 tensor->begin >= group.origin + group.size)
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
        return tl_shard_map(&plan->model->shards[(*group->first)->info->shard], group->origin,
                            group->size, tl_plan_is_sparse(plan), buffer, error);
    tl_status status =
        (*group->first)->is_on_gpu
            ? tl_buffer_create_on(plan->gpu, group->size, tl_max(plan->alignment, 1), buffer, error)
        : group->size < TL_SMALL_BUFFER || plan->mode.is_alone
            ? tl_buffer_create(group->size, tl_max(plan->alignment, 64), buffer, error)
            : tl_buffer_allocate_host(group->size, buffer, error);
    if (status != TL_OK)
        tl_error_prefix_path(error, plan->model->path);
    return status;
}

static void move_in(tl_placer *placer, const group *group, tl_buffer *buffer) {
    size_t used = 0;
    for (tl_tensor **member = group->first; member <= group->last; member++) {
        tl_tensor *tensor = *member;
        if (!joins(group, tensor))
            continue;
        size_t offset = group->memory_kind == TL_MEMORY_VIEW
                            ? tensor->begin - group->origin
                            : offset_after(used, tensor, &placer->padding_left);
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
        move_in(placer, &group, buffer);
    else
        status = tl_fail_memory(error);
    tl_buffer_release(buffer);
    return status;
}

static tl_status ask_allocator(const tl_placer *placer, tl_tensor *tensor, tl_error *error) {
    const tl_tensor_info *info = tensor->info;
    void *owner = NULL;
    void *data = placer->allocate(placer->context, info, &owner);
    tl_buffer *buffer = NULL;
    tl_status status = TL_ERROR_MEMORY;
    if (data)
        status = tl_buffer_wrap(tl_tensor_device(tensor), data, info->size, &buffer, error);
    else
        tl_error_set(error, status, "tensor \"%s\": the allocator has no memory for it",
                     tl_show(info->name).text);
    if (!buffer) {
        if (data && placer->release)
            placer->release(owner);
        tl_error_prefix_path(error, placer->plan->model->path);
        return status;
    }
    buffer->release = placer->release;
    buffer->owner = owner;
    tensor->data = data;
    tensor->lease = (tl_lease){.buffer = buffer};
    return TL_OK;
}

tl_status tl_place(tl_placer *placer, size_t from, size_t to, tl_error *error) {
    tl_views *views = placer->plan->mode.views;
    tl_status status = TL_OK;
    for (size_t i = from; i < to && status == TL_OK; i++) {
        tl_tensor *tensor = placer->plan->sequence[i];
        if (views && lacks(tensor, TL_MEMORY_VIEW)) {
            status = tl_views_lease(&views[tensor->info->shard], tensor->begin, tensor->info->size,
                                    &tensor->lease, error);
            tensor->data = status == TL_OK ? tensor->lease.buffer->data + tensor->begin : NULL;
        } else if (lacks(tensor, tensor->memory_kind)) {
            status = placer->allocate ? ask_allocator(placer, tensor, error)
                                      : place_group(placer, i, to, error);
        }
    }
    return status;
}
