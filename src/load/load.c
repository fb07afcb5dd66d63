/* Loading everything at once, and the set of tensors that results. */
#include "base/error.h"
#include "base/heap.h"
#include "load/plan/options.h"
#include "load/report.h"
#include "load/tensor.h"

#define FIRST_STEP (32 * TL_MIB)
#define LARGEST_STEP (2 * TL_GIB)

typedef struct entry {
    const tl_tensor_info *stored;
    tl_tensor *tensor; /* NULL once it is taken. */
} entry;

struct tl_tensors {
    tl_model *model;
    const tl_names *names; /* The model's table if the order is the model's, else the one below. */
    tl_names own_names;
    tl_report_buffer report_buffer;
    bool was_any_taken; /* That one may outlive its neighbours. */
    size_t count;
    entry entries[];
};

/* Where allocating takes time, reads start as soon as the first tensors have their memory. Each
 * step is larger than the last, so that there are few. */
static tl_status admit_in_steps(tl_pipeline *pipeline, tl_error *error) {
    const tl_plan *plan = pipeline->plan;
    tl_status status = TL_OK;
    uint64_t step = FIRST_STEP;
    uint64_t bytes = 0;
    for (size_t count = 1; status == TL_OK && count < plan->count; count++) {
        bytes += tl_max(plan->sequence[count - 1]->info->size, 128 * TL_KIB);
        if (bytes < step)
            continue;
        status = tl_pipeline_admit(pipeline, count, error);
        if (status == TL_OK) /* For progress, and to hear of a failure. */
            status = tl_pipeline_await(pipeline, 0, error);
        step = tl_min(4 * step, LARGEST_STEP);
        bytes = 0;
    }
    return status == TL_OK ? tl_pipeline_admit(pipeline, plan->count, error) : status;
}

static tl_status admit(tl_pipeline *pipeline, tl_error *error) {
    const tl_plan *plan = pipeline->plan;
    const tl_destination *destination = plan->destination;
    tl_error shortage = {0};
    /* An allocator may be holding memory that the device counts as used. */
    if (!(destination->ops->commits_memory && pipeline->options.allocate) &&
        destination->ops->check_room(destination, plan->owned_bytes, &shortage) != TL_OK)
        tl_error_prefix_path(&shortage, plan->model->path);
    if (!destination->ops->commits_memory)
        return shortage.status == TL_OK ? tl_pipeline_admit(pipeline, plan->count, error)
                                        : tl_fail_as(error, &shortage);
    tl_status status = admit_in_steps(pipeline, error);
    return status == TL_ERROR_MEMORY && shortage.status == status ? tl_fail_as(error, &shortage)
                                                                  : status;
}

static tl_status run(tl_pipeline *pipeline, tl_error *error) {
    const tl_plan *plan = pipeline->plan;
    tl_status status = admit(pipeline, error);
    if (status == TL_OK)
        status = tl_pipeline_await(pipeline, plan->count, error);
    if (status == TL_OK)
        status = tl_pipeline_finish(pipeline, error);
    for (size_t i = 0; status == TL_OK && i < plan->count; i++)
        tl_check_judge(&plan->tensors[i], &pipeline->findings, NULL);
    if (status == TL_OK)
        status = tl_findings_conclude(&pipeline->findings, error);
    if (status == TL_OK)
        tl_plan_warn_of_casts(plan, true, TL_WARNER_OF(&pipeline->options));
    return status;
}

/* A slice's own description goes when its holder frees it, so the model's has to serve. */
static tl_text name_at(const void *entries, size_t position) {
    return ((const entry *)entries)[position].stored->name;
}

static bool index_names(tl_tensors *set, const tl_load_options *options) {
    if (!options->requests && set->count == set->model->tensor_count)
        return true;
    set->names = &set->own_names;
    if (!tl_names_init(&set->own_names, set->count, name_at, set->entries))
        return false;
    for (size_t i = 0; i < set->count; i++)
        tl_names_add(&set->own_names, i);
    return true;
}

/* Returns NULL when memory runs out. */
static tl_tensors *collect(tl_pipeline *pipeline) {
    tl_plan *plan = pipeline->plan;
    tl_tensors *set = tl_allocate(sizeof *set + plan->count * sizeof(entry), 1);
    if (!set)
        return NULL;
    *set = (tl_tensors){tl_model_retain(plan->model), .names = plan->model->names};
    tl_report_write(pipeline, &set->report_buffer);
    for (; set->count < plan->count; set->count++) {
        tl_planned_tensor *planned = &plan->tensors[set->count];
        set->entries[set->count] = (entry){planned->stored, tl_tensor_hand_over(plan, planned)};
        if (!set->entries[set->count].tensor)
            break;
    }
    if (set->count == plan->count && index_names(set, &pipeline->options))
        return set;
    tl_tensors_free(set);
    return NULL;
}

tl_status tl_load(const tl_model *model, const tl_load_options *given, tl_tensors **tensors,
                  tl_error *error) {
    if (tensors)
        *tensors = NULL;
    if (!model)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_load needs a model");
    tl_load_options options;
    tl_pipeline *pipeline = NULL;
    tl_status status = tl_load_options_read(&options, given, error);
    if (status == TL_OK)
        status = tl_pipeline_open(model, &options, (tl_load_mode){0}, &pipeline, error);
    if (status == TL_OK)
        status = run(pipeline, error);
    if (status == TL_OK && tensors && !(*tensors = collect(pipeline)))
        status = tl_fail_memory(error);
    tl_pipeline_close(pipeline);
    return status;
}

const tl_report *tl_tensors_report(const tl_tensors *tensors) {
    return tensors ? &tensors->report_buffer.report : NULL;
}

size_t tl_tensors_count(const tl_tensors *tensors) {
    return tensors ? tensors->count : 0;
}

const tl_tensor *tl_tensors_get(const tl_tensors *tensors, size_t index) {
    return index < tl_tensors_count(tensors) ? tensors->entries[index].tensor : NULL;
}

const tl_tensor *tl_tensors_find(const tl_tensors *tensors, tl_text name) {
    return tensors ? tl_tensors_get(tensors, tl_names_find(tensors->names, name)) : NULL;
}

tl_tensor *tl_tensors_take(tl_tensors *tensors, size_t index) {
    if (!tl_tensors_get(tensors, index))
        return NULL;
    tl_tensor *tensor = tensors->entries[index].tensor;
    tensors->entries[index].tensor = NULL;
    tensors->was_any_taken = true;
    return tensor;
}

void tl_tensors_free(tl_tensors *tensors) {
    if (!tensors)
        return;
    for (size_t i = 0; i < tensors->count; i++) {
        if (tensors->was_any_taken)
            tl_tensor_free(tensors->entries[i].tensor);
        else
            tl_tensor_free_with_neighbours(tensors->entries[i].tensor);
    }
    tl_names_free(&tensors->own_names);
    tl_model_release(tensors->model);
    free(tensors);
}
