#include "tune/tuning.h"

#include "base/heap.h"
#include "base/options.h"
#include "driver/cufile.h"
#include "driver/cufile_checks.h"
#include "source/file/choose.h"
#include "source/file/engines.h"
#include "source/file/file.h"

static bool is_on_one_device(const tl_workload *workload) {
    for (size_t i = 1; i < workload->source_count; i++) {
        if (workload->sources[i]->drive != workload->sources[0]->drive)
            return false;
    }
    return true;
}

tl_tune_input tl_tune_input_of(const tl_workload *workload, const tl_strategy *strategy) {
    const tl_file_handle *first = tl_as_file_handle(workload->first);
    bool is_in_memory = first->mount->kind == TL_MOUNT_MEMORY;
    bool can_queue =
        strategy->setting.engine == TL_ENGINE_URING ||
        (!is_in_memory && !first->refuses_direct && tl_try_uring(strategy->context) == 0);
    const tl_gpu *gpu = strategy->gpu;
    bool has_cufile = gpu && !is_in_memory && !tl_cufile_check_gpu_count(gpu->count) &&
                      !tl_cufile_check_file(first->file.descriptor) && !tl_cufile_check_driver();
    return (tl_tune_input){
        .store = workload->options->store,
        .key = tl_key_for(&first->file, first->mount, gpu ? gpu->name : "host", strategy->cpus),
        .defaults = strategy->setting,
        .engines = 1U << TL_ENGINE_THREADS | (unsigned)can_queue << TL_ENGINE_URING |
                   (unsigned)has_cufile << TL_ENGINE_CUFILE,
        .bytes = workload->stored_bytes,
        .is_storage_bound = !is_in_memory && !workload->is_stream && workload->is_plain &&
                            !workload->options->verify};
}

/* Returns NULL for a load that is to be tuned. */
static const char *objection(const tl_workload *workload) {
    const tl_load_options *options = workload->options;
    const tl_file_handle *first = tl_as_file_handle(workload->first);
    if (options->engine != TL_ENGINE_AUTO || options->cache == TL_CACHE_KEEP || !first ||
        workload->stored_bytes < TL_WORTH_CONSULTING)
        return "";
    if (options->threads || options->queue_depth || options->request_size)
        return "the caller chose the settings";
    if (options->no_tune || tl_is_switched_off("TENSORLIFT_TUNE"))
        return "tuning is switched off";
    if (!is_on_one_device(workload))
        return "its shards are on several devices, so no tuning applies";
    bool copies = first->mount->kind != TL_MOUNT_MEMORY && options->cache == TL_CACHE_AUTO &&
                  tl_looks_cached(workload);
    return copies ? "" : NULL;
}

void tl_tuning_start(tl_tuner *tuner, tl_strategy *strategy, const tl_workload *workload) {
    tuner->trial.bytes = TL_LAST_TRIAL;
    tuner->outcome = objection(workload);
    if (tuner->outcome)
        return;
    tl_tune_input input = tl_tune_input_of(workload, strategy);
    tl_tuner_start(tuner, &input);
    /* Opened here, cuFile's long start is no part of the rate that the load is judged by. */
    if (tuner->trial.setting.engine == TL_ENGINE_CUFILE && tl_cufile_start(NULL) != TL_OK) {
        input.engines &= ~(1U << TL_ENGINE_CUFILE);
        tl_tuner_start(tuner, &input);
    }
    /* Bytes that go through staging have few buffers if those are large. */
    if (!workload->is_plain)
        tuner->trial.setting.request_size = tl_min(tuner->trial.setting.request_size, TL_HUGE_PAGE);
    tl_tuning_follow(tuner, strategy, workload);
}

void tl_tuning_follow(const tl_tuner *tuner, tl_strategy *strategy, const tl_workload *workload) {
    tl_setting setting = tuner->trial.setting;
    uint64_t reads = tl_count_reads(workload, setting.request_size);
    if (tl_setting_equal(setting, strategy->setting))
        return;
    tl_strategy_set(strategy, setting, 0, reads);
    tl_strategy_use_all_cpus(strategy, reads);
}
