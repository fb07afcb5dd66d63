#include "load/run/tuning.h"

#include "base/heap.h"
#include "base/options.h"
#include "driver/cufile.h"
#include "driver/cufile_checks.h"

static bool is_on_one_device(const tl_model *model) {
    for (size_t i = 1; i < model->shard_count; i++) {
        if (model->shards[i].identity.device != model->shards[0].identity.device)
            return false;
    }
    return true;
}

tl_tune_input tl_tune_input_of(const tl_plan *plan, const tl_strategy *strategy,
                               const tl_source *first) {
    bool is_in_memory = first->mount->kind == TL_MOUNT_MEMORY;
    bool can_queue = strategy->engine == TL_ENGINE_URING ||
                     (!is_in_memory && !first->refuses_direct && tl_try_uring() == 0);
    const tl_gpu *gpu = plan->gpu;
    bool has_cufile = gpu && !is_in_memory && !tl_cufile_check_gpu_count(gpu->count) &&
                      !tl_cufile_check_file(first->file.descriptor) && !tl_cufile_check_driver();
    return (tl_tune_input){
        .key = tl_key_for(&first->file, first->mount, gpu ? gpu->name : "host", strategy->cpus),
        .defaults = strategy->setting,
        .engines = 1U << TL_ENGINE_THREADS | (unsigned)can_queue << TL_ENGINE_URING |
                   (unsigned)has_cufile << TL_ENGINE_CUFILE,
        .bytes = plan->stored_bytes,
        .is_storage_bound = !is_in_memory && !plan->mode.is_stream && tl_plan_is_plain(plan)};
}

/* Returns NULL for a load that is to be tuned. */
static const char *objection(const tl_plan *plan, const tl_load_options *options,
                             tl_source *first) {
    if (options->engine != TL_ENGINE_AUTO || options->cache == TL_CACHE_KEEP ||
        plan->model->endpoint || plan->stored_bytes < TL_WORTH_CONSULTING)
        return "";
    if (options->threads || options->queue_depth || options->request_size)
        return "the caller chose the settings";
    if (options->no_tune || tl_is_switched_off("TENSORLIFT_TUNE"))
        return "tuning is switched off";
    if (!is_on_one_device(plan->model))
        return "its shards are on several devices, so no tuning applies";
    bool copies = first->mount->kind != TL_MOUNT_MEMORY && options->cache == TL_CACHE_AUTO &&
                  tl_plan_looks_cached(plan, first);
    return copies ? "" : NULL;
}

void tl_tuning_start(tl_tuner *tuner, tl_strategy *strategy, const tl_plan *plan,
                     const tl_load_options *options, tl_source *first) {
    tuner->trial.bytes = TL_LAST_TRIAL;
    tuner->outcome = objection(plan, options, first);
    if (tuner->outcome)
        return;
    tl_tune_input input = tl_tune_input_of(plan, strategy, first);
    input.store = options->store;
    input.is_storage_bound &= !options->verify;
    tl_tuner_start(tuner, &input);
    /* Opened here, cuFile's long start is no part of the rate that the load is judged by. */
    if (tuner->trial.setting.engine == TL_ENGINE_CUFILE && tl_cufile_start(NULL) != TL_OK) {
        input.engines &= ~(1U << TL_ENGINE_CUFILE);
        tl_tuner_start(tuner, &input);
    }
    /* Bytes that go through staging have few buffers if those are large. */
    if (!tl_plan_is_plain(plan))
        tuner->trial.setting.request_size = tl_min(tuner->trial.setting.request_size, TL_HUGE_PAGE);
    tl_strategy_follow(strategy, plan, tuner->trial.setting);
}
