/* Loading everything at once, and the set of tensors that results. */
#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "load/run/pipeline.h"
#include "os/machine.h"

struct tl_tensors {
    tl_plan *plan;
    const tl_names *names; /* The model's table if the order is the model's, else the one below. */
    tl_names own_names;
    tl_report_buffer report_buffer;
};

/* The kernel would grant the address space, and kill the process when the bytes arrive. */
static tl_status check_memory(const tl_plan *plan, tl_error *error) {
    uint64_t usable = plan->owned_bytes > 64 * TL_MIB ? tl_usable_memory() : UINT64_MAX;
    if (plan->owned_bytes <= usable)
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_MEMORY,
                   "%s: the tensors need %" PRIu64 " MB of memory, and this process can have "
                   "%" PRIu64 " MB; load fewer of them, or stream them under a budget",
                   tl_show_string(plan->model->path).text, plan->owned_bytes / 1000000,
                   usable / 1000000);
}

/* Allocating on a GPU takes time, so reads start after the first tensors have their memory. */
static tl_status admit_in_steps(tl_pipeline *pipeline, tl_error *error) {
    const tl_plan *plan = pipeline->plan;
    tl_status status = TL_OK;
    if (!pipeline->placer.allocate &&
        (status = tl_gpu_check_room(plan->gpu, plan->owned_bytes, error)) != TL_OK)
        tl_error_prefix_path(error, plan->model->path);
    uint64_t step = 0;
    for (size_t count = 1; status == TL_OK && count <= plan->count; count++) {
        step += tl_max(plan->sequence[count - 1]->info->size, 128 * TL_KIB);
        if (step >= 32 * TL_MIB || count == plan->count) {
            status = tl_pipeline_admit(pipeline, count, error);
            if (status == TL_OK) /* For progress, and to hear of a failure. */
                status = tl_pipeline_await(pipeline, 0, error);
            step = 0;
        }
    }
    return status;
}

static tl_status run(tl_pipeline *pipeline, const tl_load_options *options, tl_error *error) {
    const tl_plan *plan = pipeline->plan;
    bool is_for_gpu = options->device.kind != TL_DEVICE_CPU;
    tl_status status = is_for_gpu ? admit_in_steps(pipeline, error) : check_memory(plan, error);
    if (status == TL_OK && !is_for_gpu)
        status = tl_pipeline_admit(pipeline, plan->count, error);
    if (status == TL_OK)
        status = tl_pipeline_await(pipeline, plan->count, error);
    if (status == TL_OK)
        status = tl_pipeline_confirm(pipeline, error);
    if (status == TL_OK)
        tl_pipeline_finish(pipeline);
    for (size_t i = 0; status == TL_OK && i < plan->count; i++) {
        if (plan->tensors[i].ends_buffer)
            tl_buffer_mark_filled(plan->tensors[i].lease.buffer);
        tl_check_judge(&plan->tensors[i], &pipeline->findings, NULL);
    }
    if (status == TL_OK)
        status = tl_findings_conclude(&pipeline->findings, error);
    if (status == TL_OK)
        tl_warn_of_casts(plan->tensors, plan->count, true, true, TL_WARNER_OF(options));
    return status;
}

/* A slice's own description goes when its holder frees it, so the model's has to serve. */
static tl_text name_at(const void *tensors, size_t position) {
    return ((const tl_tensor *)tensors)[position].stored->name;
}

static tl_status index_names(tl_tensors *set, const tl_load_options *options, tl_error *error) {
    const tl_plan *plan = set->plan;
    if (!options->requests && plan->count == plan->model->tensor_count) {
        set->names = plan->model->names;
        return TL_OK;
    }
    set->names = &set->own_names;
    if (!tl_names_init(&set->own_names, plan->count, name_at, plan->tensors))
        return tl_fail_memory(error);
    for (size_t i = 0; i < plan->count; i++)
        tl_names_add(&set->own_names, i);
    return TL_OK;
}

tl_status tl_load(const tl_model *model, const tl_load_options *given, tl_tensors **tensors,
                  tl_error *error) {
    if (tensors)
        *tensors = NULL;
    if (!model)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_load needs a model");
    tl_load_options options;
    tl_status status = tl_load_options_read(&options, given, error);
    if (status != TL_OK)
        return status;
    tl_tensors *set = tl_allocate_zeroed(1, sizeof *set);
    if (!set)
        return tl_fail_memory(error);
    tl_pipeline *pipeline = NULL;
    status = tl_pipeline_open(model, &options, (tl_load_mode){0}, &pipeline, error);
    if (status == TL_OK) {
        status = run(pipeline, &options, error);
        tl_pipeline_report(pipeline, &set->report_buffer);
        set->plan = tl_pipeline_close(pipeline);
    }
    if (status == TL_OK && tensors)
        status = index_names(set, &options, error);
    if (status == TL_OK && tensors)
        *tensors = set;
    else
        tl_tensors_free(set);
    return status;
}

const tl_report *tl_tensors_report(const tl_tensors *tensors) {
    return &tensors->report_buffer.report;
}

size_t tl_tensors_count(const tl_tensors *tensors) {
    return tensors->plan->count;
}

const tl_tensor *tl_tensors_get(const tl_tensors *tensors, size_t index) {
    const tl_plan *plan = tensors->plan;
    return index < plan->count && !plan->tensors[index].is_taken ? &plan->tensors[index] : NULL;
}

const tl_tensor *tl_tensors_find(const tl_tensors *tensors, tl_text name) {
    return tl_tensors_get(tensors, tl_names_find(tensors->names, name));
}

tl_tensor *tl_tensors_take(tl_tensors *tensors, size_t index) {
    return tl_tensors_get(tensors, index) ? tl_plan_take(&tensors->plan->tensors[index]) : NULL;
}

void tl_tensors_free(tl_tensors *tensors) {
    if (!tensors)
        return;
    if (tensors->plan)
        tl_plan_release(tensors->plan);
    tl_names_free(&tensors->own_names);
    free(tensors);
}
