#include "load/plan/plan.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "format/cast.h"
#include "format/header.h"
#include "load/plan/check.h"
#include "load/plan/footprint.h"
#include "load/plan/only.h"

/* A copy of less than this takes no more memory than the bookkeeping of a view. */
#define SMALLEST_LONE_VIEW TL_KIB

typedef struct planner {
    tl_plan *plan;
    const tl_load_options *options;
    const bool *is_wanted; /* For each of the model's tensors. NULL means that all are. */
} planner;

size_t tl_plan_alignment(const tl_plan *plan, const tl_planned_tensor *tensor) {
    if (plan->alignment == 0 && tensor->memory_kind != TL_MEMORY_VIEW)
        return tensor->destination->ops->alignment;
    return tl_max(plan->alignment, (tl_dtype_bits(tensor->info->dtype) + 7) / 8);
}

/* Returns NULL when memory runs out. */
static tl_destination *destination_on(const planner *planner, const tl_gpu *gpu) {
    tl_plan *plan = planner->plan;
    tl_destination *found = &plan->host;
    while (found->gpu != gpu && found->next)
        found = found->next;
    if (found->gpu == gpu)
        return found;
    tl_destination *added = found->next = tl_allocate(1, sizeof *added);
    if (added) {
        tl_destination_init(added, gpu, plan->context);
        added->callers_stream = found == &plan->host ? planner->options->cuda_stream : NULL;
    }
    return added;
}

static tl_status use_callers_buffer(const planner *planner, tl_planned_tensor *tensor,
                                    const tl_request *request, tl_error *error) {
    tl_buffer *buffer = request->buffer;
    uint64_t span = 0;
    tl_status status = tl_measure_footprint(tensor->info, request->strides, &span, error);
    if (status != TL_OK)
        return status;
    if (request->buffer_offset > buffer->size || span > buffer->size - request->buffer_offset)
        return TL_FAIL(
            error, TL_ERROR_ARGUMENT,
            "tensor \"%s\": its %" PRIu64 " bytes do not fit at offset %zu in a buffer of %zu",
            tl_show(tensor->info->name).text, span, request->buffer_offset, buffer->size);
    tensor->destination = destination_on(planner, buffer->gpu);
    if (!tensor->destination)
        return tl_fail_memory(error);
    if (request->cuda_stream)
        tensor->destination->callers_stream = request->cuda_stream;
    tensor->memory_kind = TL_MEMORY_CALLER;
    tensor->has_gaps = span > tensor->info->size;
    tensor->lease = tl_lease_take(buffer, request->buffer_offset, tensor->info->size);
    tensor->data = buffer->data ? buffer->data + request->buffer_offset : NULL;
    return TL_OK;
}

static void choose_memory(tl_plan *plan, tl_planned_tensor *tensor,
                          const tl_load_options *options) {
    tensor->destination = plan->destination;
    tensor->memory_kind = TL_MEMORY_VIEW;
    if (options->engine != TL_ENGINE_MAP || !tensor->source->ops->map ||
        (plan->mode.is_alone && tensor->info->size < SMALLEST_LONE_VIEW) ||
        !tl_is_verbatim(tensor) || tl_has_patches(tensor) ||
        tensor->end - tensor->begin != tensor->info->size ||
        (tensor->begin % tl_plan_alignment(plan, tensor) != 0 &&
         (!options->unaligned_views || tensor->begin % tl_max(options->alignment, 1) != 0))) {
        tensor->memory_kind = TL_MEMORY_OWNED;
        plan->owned_bytes += tensor->info->size;
    }
}

static tl_status slice_and_cast(const planner *planner, tl_planned_tensor *tensor,
                                const uint64_t *strides, const tl_request *request,
                                tl_error *error) {
    const tl_tensor_info *stored = tensor->stored;
    tl_dtype dtype =
        tl_dtype_cast(stored->dtype, request->dtype ? request->dtype : planner->options->dtype);
    tl_quantised quantised = {0};
    if (dtype != stored->dtype)
        quantised = tl_quantised_classify((tl_typed_name){stored->name, stored->dtype},
                                          tl_model_lookup(planner->plan->model));
    if (quantised.role == TL_QUANTISED_PACKED && !request->dtype)
        dtype = stored->dtype;
    if (request->slice_count == 0 && dtype == stored->dtype && !strides && !request->strides)
        return TL_OK;
    tl_status status =
        tl_sliced_create(stored, (tl_strides){strides, request->strides, dtype}, request->slices,
                         request->slice_count, &tensor->sliced, error);
    if (status != TL_OK)
        return status;
    tensor->info = &tensor->sliced->info;
    tensor->layout = tensor->sliced->layout;
    tensor->origin += tensor->info->offset - stored->offset;
    tensor->sliced->loss = (tl_loss){.quantised = quantised};
    tensor->sliced->info.dtype = dtype;
    tensor->sliced->info.size = tl_cast_size(tensor, tensor->info->size);
    return TL_OK;
}

static tl_status add(planner *planner, const tl_tensor_info *info, const tl_request *request,
                     tl_error *error) {
    tl_plan *plan = planner->plan;
    if (planner->is_wanted && !planner->is_wanted[tl_names_find(plan->model->names, info->name)])
        return TL_OK;
    tl_stored_tensor stored = tl_model_locate(plan->model, info);
    tl_planned_tensor *tensor = &plan->tensors[plan->count++];
    *tensor = (tl_planned_tensor){info,
                                  info,
                                  .source = stored.source,
                                  .layout = {info->size, 1, NULL},
                                  .origin = stored.offset,
                                  .patched = tl_model_patched(plan->model, info)};
    tl_status status = slice_and_cast(planner, tensor, stored.strides, request, error);
    if (status != TL_OK)
        return status;
    const tl_layout *layout = &tensor->layout;
    tensor->begin = tensor->origin;
    tensor->end = tensor->begin + layout->extent;
    if (layout->grid)
        tensor->end += tl_layout_row(layout, layout->extent_count - 1).source;
    if ((tensor->patched ||
         (planner->options->verify && !stored.strides && !plan->model->assembly)) &&
        (status = tl_check_prepare(tensor, plan->model, error)) != TL_OK)
        return status;
    plan->stored_bytes += layout->extent * layout->extent_count;
    if (!tl_add(plan->bytes, tensor->info->size, &plan->bytes))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the requests add up to more than 2^64 bytes");
    if (request->buffer)
        status = use_callers_buffer(planner, tensor, request, error);
    else
        choose_memory(plan, tensor, planner->options);
    plan->converts |= !tl_is_verbatim(tensor) || tl_has_patches(tensor);
    plan->needs_packing |= tensor->destination != &plan->host && !tl_is_verbatim(tensor);
    return status;
}

static tl_status add_request(planner *planner, const void *given, tl_error *error) {
    tl_request request;
    tl_status status = tl_options_copy(&request, sizeof request, given, "tl_request", error);
    if (status != TL_OK)
        return status;
    if ((!request.name.data && request.name.size > 0) || (!request.slices && request.slice_count))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a request has a NULL name or NULL slices");
    if (request.strides && !request.buffer)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a request that has strides needs a buffer");
    if (request.dtype && !tl_is_cast_target(request.dtype))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a request can cast only to " TL_CAST_TARGETS);
    const tl_tensor_info *stored = tl_model_find(planner->plan->model, request.name);
    if (!stored &&
        (status = tl_model_check_refusals(planner->plan->model, request.name, error)) != TL_OK)
        return status;
    if (!stored)
        return TL_FAIL(error, TL_ERROR_NOT_FOUND, "there is no tensor \"%s\"",
                       tl_show(request.name).text);
    return add(planner, stored, &request, error);
}

static tl_status add_tensors(planner *planner, size_t count, tl_error *error) {
    const tl_load_options *options = planner->options;
    tl_status status = TL_OK;
    for (size_t i = 0; i < count && status == TL_OK; i++) {
        if (options->requests)
            status = add_request(planner, tl_options_at(options->requests, i), error);
        else
            status = add(planner, planner->plan->model->tensors[i], &(tl_request){0}, error);
    }
    return status;
}

static int compare_places(const void *left, const void *right) {
    const tl_planned_tensor *a = *(const tl_planned_tensor *const *)left;
    const tl_planned_tensor *b = *(const tl_planned_tensor *const *)right;
    if (a->destination != b->destination)
        return tl_compare((uintptr_t)a->destination->gpu, (uintptr_t)b->destination->gpu);
    if (a->source->drive != b->source->drive)
        return tl_compare(a->source->drive, b->source->drive);
    if (a->source != b->source && a->info->shard == b->info->shard)
        return tl_compare((uintptr_t)a->source, (uintptr_t)b->source);
    return a->info->shard != b->info->shard ? tl_compare(a->info->shard, b->info->shard)
                                            : tl_compare(a->begin, b->begin);
}

/* It borrows the sequence, which is set afterwards. */
static tl_status check_destinations(const tl_plan *plan, tl_error *error) {
    size_t count = 0;
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->tensors[i].memory_kind == TL_MEMORY_CALLER && plan->tensors[i].info->size > 0)
            plan->sequence[count++] = &plan->tensors[i];
    }
    return tl_check_footprints(plan->sequence, count, error);
}

/* A whole model is in the order of its files already. */
static void set_sequence(tl_plan *plan, const tl_load_options *options) {
    bool is_sorted = !options->requests;
    for (size_t i = 0; i < plan->count; i++) {
        plan->sequence[i] = &plan->tensors[i];
        is_sorted &= tl_share_partition(plan->tensors, &plan->tensors[i]);
    }
    if (!is_sorted && !plan->mode.is_stream)
        qsort(plan->sequence, plan->count, sizeof(tl_planned_tensor *), compare_places);
}

static tl_status fill(tl_plan *plan, const tl_load_options *options, const tl_gpu *gpu,
                      tl_error *error) {
    plan->destination = destination_on(&(planner){plan, options, NULL}, gpu);
    size_t count = options->requests ? options->request_count : plan->model->tensor_count;
    bool *is_wanted = NULL;
    plan->tensors = tl_allocate(count, sizeof *plan->tensors);
    plan->sequence = tl_allocate(count, sizeof(tl_planned_tensor *));
    tl_status status =
        plan->destination && plan->tensors && plan->sequence ? TL_OK : tl_fail_memory(error);
    if (status == TL_OK && options->only_count > 0)
        status = tl_match_only(plan->model, options, &is_wanted, error);
    if (status == TL_OK)
        status = add_tensors(&(planner){plan, options, is_wanted}, count, error);
    free(is_wanted);
    if (status == TL_OK && options->requests)
        status = check_destinations(plan, error);
    if (status == TL_OK)
        set_sequence(plan, options);
    return status;
}

tl_status tl_plan_create(const tl_model *model, const tl_load_options *options, tl_load_mode mode,
                         tl_plan **result, tl_error *error) {
    if (model->shard_count == 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "%s: this is a pipeline; take one of its components",
                       tl_show_string(model->path).text);
    tl_plan *plan = tl_allocate(1, sizeof *plan);
    if (!plan)
        return tl_fail_memory(error);
    *plan = (tl_plan){tl_model_use(model), .mode = mode, .alignment = options->alignment,
                      tl_context_retain(options->context)};
    tl_destination_init(&plan->host, NULL, plan->context);
    const tl_gpu *gpu = NULL;
    tl_status status = tl_gpu_find(options->device, &gpu, error);
    if (status == TL_OK)
        status = fill(plan, options, gpu, error);
    if (status != TL_OK) {
        tl_error_prefix_path(error, model->path);
        tl_plan_free(plan);
        return status;
    }
    *result = plan;
    return TL_OK;
}

void tl_plan_free(tl_plan *plan) {
    if (!plan)
        return;
    for (size_t i = 0; i < plan->count; i++) {
        tl_planned_tensor *tensor = &plan->tensors[i];
        /* With no survivors the buffers go whole, and their pages need not go one by one. */
        if (plan->has_handed_over && tensor->lease.buffer)
            tl_lease_end(tensor->lease, tensor->data, tensor->info->size);
        else
            tl_buffer_unref(tensor->lease.buffer);
        free(tensor->sliced);
        free(tensor->check);
    }
    for (tl_destination *destination = &plan->host, *next = NULL; destination; destination = next) {
        next = destination->next;
        tl_destination_close(destination);
        if (destination != &plan->host)
            free(destination);
    }
    tl_context_unref(plan->context);
    tl_model_close(plan->model);
    free(plan->sequence);
    free(plan->tensors);
    free(plan);
}

const tl_source *tl_plan_first_source(const tl_plan *plan) {
    const tl_source_ops *kind = tl_model_read_kind(plan->model);
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->sequence[i]->source->ops == kind)
            return plan->sequence[i]->source;
    }
    return NULL;
}

bool tl_plan_is_sparse(const tl_plan *plan) {
    uint64_t bytes = plan->mode.bytes_before + plan->stored_bytes + plan->mode.bytes_after;
    return !plan->mode.is_ahead && bytes < plan->model->bytes - plan->model->bytes / 8;
}

void tl_plan_warn_of_casts(const tl_plan *plan, bool of_counts, tl_warner warner) {
    if (!warner.callback || (plan->count == 1 && !tl_is_cast(plan->tensors)))
        return;
    tl_loss_report report = {0};
    for (size_t i = 0; i < plan->count; i++)
        tl_sliced_report_loss(plan->tensors[i].sliced, plan->tensors[i].stored, true, of_counts,
                              &report);
    tl_loss_warn(&report, plan->model->path, warner);
}
