#include "load/run/pipeline.h"

#include "base/error.h"
#include "base/heap.h"
#include "load/plan/options.h"
#include "load/run/deliver.h"
#include "os/machine.h"
#include "tune/tuning.h"

/* Opening the first source here finds out what it refuses before the engine is chosen. */
static tl_status choose_strategy(tl_pipeline *pipeline, tl_error *error) {
    const tl_plan *plan = pipeline->plan;
    tl_workload *workload = &pipeline->workload;
    tl_strategy *strategy = &pipeline->strategy;
    *workload = tl_workload_of(plan, &pipeline->options);
    tl_strategy_init(strategy, pipeline->options.engine,
                     tl_request_size(&pipeline->options, plan->host.next != NULL));
    strategy->cache = tl_cache_policy(&pipeline->options);
    strategy->context = plan->context;
    strategy->gpu = plan->host.next ? plan->host.next->gpu : NULL;
    strategy->copies_from_mapping =
        pipeline->options.copy_from_mapping && !strategy->gpu && !plan->model->patching;
    strategy->is_sparse = tl_plan_is_sparse(plan);
    tl_status status = TL_OK;
    const tl_source *first = tl_plan_first_source(plan);
    if (first) {
        tl_fd_entry *entry = tl_fd_cache_reserve(&pipeline->scheduler.fd_cache, 0, first);
        status = tl_fd_entry_open(entry, strategy, error);
        workload->first = entry->handle;
        entry->users--;
    }
    if (status == TL_OK)
        status = tl_model_read_kind(plan->model)->choose_strategy(strategy, workload, error);
    if (status == TL_OK)
        tl_tuning_start(&pipeline->tuner, strategy, workload);
    return status;
}

/* There are no workers. */
static void prepare_trial(tl_pipeline *pipeline) {
    tl_plan *plan = pipeline->plan;
    const tl_strategy *strategy = &pipeline->strategy;
    size_t size = strategy->setting.request_size;
    tl_staging_need need = {size + tl_packing_room(plan, size),
                            strategy->staging_bytes ? strategy->staging_bytes : TL_STAGING_BYTES,
                            plan->converts ? tl_min(strategy->threads, strategy->cpus) : 0,
                            .total = plan->stored_bytes};
    if (plan->owned_bytes > TL_ALWAYS_FITS && !plan->mode.is_alone) {
        uint64_t fitted = tl_fit_memory(tl_max(need.bytes, need.busy_threads * need.buffer_size));
        need.bytes = tl_min(need.bytes, fitted);
        need.busy_threads = tl_min(need.busy_threads, fitted / need.buffer_size);
    }
    for (tl_destination *destination = &plan->host; destination; destination = destination->next)
        tl_destination_fit_staging(destination, need);
    tl_scheduler_start_trial(&pipeline->scheduler, strategy->setting, pipeline->tuner.trial.bytes);
    pipeline->before_trial = pipeline->scheduler.stats;
}

/* Returns when the workers have gone, with the first failure of all. */
static tl_status stop(tl_pipeline *pipeline, const tl_error *failure, tl_error *error) {
    tl_scheduler_fail(&pipeline->scheduler, failure);
    tl_thread_group_join(&pipeline->workers);
    return tl_fail_as(error, &pipeline->scheduler.failure);
}

static tl_canceller canceller_of(tl_pipeline *pipeline) {
    const tl_plan *plan = pipeline->plan;
    return tl_canceller_of(pipeline->options.progress, pipeline->options.progress_context,
                           plan->mode.bytes_before + tl_scheduler_stats(&pipeline->scheduler).bytes,
                           plan->mode.bytes_before + plan->bytes + plan->mode.bytes_after);
}

/* The next call is due after another hundredth of the bytes or another interval. */
static tl_status report_progress(tl_pipeline *pipeline, bool is_last, tl_error *error) {
    const tl_plan *plan = pipeline->plan;
    pipeline->progress_due = (tl_wait){0, UINT64_MAX, UINT64_MAX};
    if (!pipeline->options.progress)
        return TL_OK;
    tl_canceller now = canceller_of(pipeline);
    if (!is_last)
        pipeline->progress_due =
            (tl_wait){0, now.done - plan->mode.bytes_before + now.total / 100 + 1,
                      now.asked_at + TL_PROGRESS_INTERVAL};
    if (now.progress(now.context, now.done, now.total))
        return TL_OK;
    tl_error failure;
    tl_error_set(&failure, TL_ERROR_CANCELLED, "%s: the load was cancelled",
                 tl_show_string(plan->model->path).text);
    return stop(pipeline, &failure, error);
}

tl_status tl_pipeline_open(const tl_model *model, const tl_load_options *options, tl_load_mode mode,
                           tl_pipeline **result, tl_error *error) {
    tl_plan *plan = NULL;
    tl_status status = tl_plan_create(model, options, mode, &plan, error);
    if (status != TL_OK)
        return status;
    tl_pipeline *pipeline = tl_allocate(1, sizeof *pipeline);
    if (!pipeline) {
        tl_plan_free(plan);
        return tl_fail_memory(error);
    }
    *pipeline = (tl_pipeline){
        .plan = plan,
        .options = *options,
        .placer = tl_placer_for(plan, &pipeline->options),
        .workers.context = plan->context,
        .worker_setup = {plan, &pipeline->strategy, &pipeline->scheduler},
        .findings = {.on_damage = options->on_damage, .context = options->damage_context},
    };
    status = tl_scheduler_init(&pipeline->scheduler, plan, error);
    if (status == TL_OK)
        status = choose_strategy(pipeline, error);
    if (status == TL_OK && options->verify)
        status = tl_check_crcs(model, plan->tensors, plan->count, plan->context,
                               canceller_of(pipeline), error);
    if (status == TL_OK) {
        prepare_trial(pipeline);
        status = report_progress(pipeline, false, error);
    }
    if (status == TL_OK)
        *result = pipeline;
    else
        tl_pipeline_close(pipeline);
    return status;
}

static tl_status start_trial(tl_pipeline *pipeline, tl_error *error) {
    tl_error failure;
    pipeline->trial_started_at = tl_sys_now();
    if (tl_thread_group_start(&pipeline->workers, pipeline->strategy.threads, tl_worker_run,
                              &pipeline->worker_setup, &failure) != TL_OK) {
        tl_error_prefix_path(&failure, pipeline->plan->model->path);
        return stop(pipeline, &failure, error);
    }
    pipeline->threads = pipeline->workers.count;
    return TL_OK;
}

/* An allocator may hand out memory that queued work still uses, so this follows each placing. */
static tl_status follow_caller(tl_pipeline *pipeline, tl_error *error) {
    tl_status status = TL_OK;
    for (tl_destination *to = &pipeline->plan->host; status == TL_OK && to; to = to->next) {
        if (to->ops->follow)
            status = to->ops->follow(to, pipeline->strategy.reaches_device, error);
    }
    if (status != TL_OK)
        tl_error_prefix_path(error, pipeline->plan->model->path);
    return status;
}

tl_status tl_pipeline_admit(tl_pipeline *pipeline, size_t count, tl_error *error) {
    tl_error failure;
    if (tl_place(&pipeline->placer, count, &failure) != TL_OK ||
        follow_caller(pipeline, &failure) != TL_OK)
        return stop(pipeline, &failure, error);
    tl_scheduler_admit(&pipeline->scheduler, count);
    return pipeline->threads == 0 && pipeline->strategy.threads > 0 ? start_trial(pipeline, error)
                                                                    : TL_OK;
}

/* The workers have gone. Returns 0 if the trial was no measure of the storage. */
static double trial_rate(const tl_pipeline *pipeline) {
    const tl_scheduler *scheduler = &pipeline->scheduler;
    uint64_t bytes = tl_stats_measured(&scheduler->stats, &pipeline->before_trial);
    return bytes ? (double)bytes * TL_SECOND /
                       (double)(scheduler->retired_at - pipeline->trial_started_at)
                 : 0;
}

static tl_status change_trials(tl_pipeline *pipeline, tl_error *error) {
    tl_thread_group_join(&pipeline->workers);
    tl_tuner_advance(&pipeline->tuner, trial_rate(pipeline));
    tl_tuning_follow(&pipeline->tuner, &pipeline->strategy, &pipeline->workload);
    prepare_trial(pipeline);
    return start_trial(pipeline, error);
}

tl_status tl_pipeline_await(tl_pipeline *pipeline, size_t count, tl_error *error) {
    tl_scheduler *scheduler = &pipeline->scheduler;
    if (pipeline->strategy.threads == 0 && scheduler->arrived < count)
        tl_worker_run(&pipeline->worker_setup);
    tl_status status = TL_OK;
    while (status == TL_OK) {
        tl_wait wait = {count, pipeline->progress_due.bytes_due, pipeline->progress_due.time_due};
        switch (tl_scheduler_wait(scheduler, wait)) {
        case TL_WAIT_ARRIVED:
            return count == pipeline->plan->count && wait.time_due != UINT64_MAX
                       ? report_progress(pipeline, true, error)
                       : TL_OK;
        case TL_WAIT_FAILED:
            return stop(pipeline, &scheduler->failure, error);
        case TL_WAIT_TRIAL_OVER:
            status = change_trials(pipeline, error);
            break;
        case TL_WAIT_DUE:
            status = report_progress(pipeline, false, error);
        }
    }
    return status;
}

typedef struct confirmation {
    const tl_source **sources; /* For each shard; NULL if nothing of it was read. */
    tl_canceller canceller;
} confirmation;

static tl_status confirm_source(void *context, size_t number, tl_error *error) {
    confirmation *confirmation = context;
    const tl_source *source = confirmation->sources[number];
    return source
               ? source->ops->confirm(source, tl_cancel_check_of(&confirmation->canceller), error)
               : TL_OK;
}

static tl_status confirm_sources(tl_pipeline *pipeline, tl_error *error) {
    const tl_plan *plan = pipeline->plan;
    size_t count = plan->model->shard_count;
    confirmation confirmation = {tl_allocate_zeroed(count, sizeof(tl_source *)),
                                 canceller_of(pipeline)};
    if (!confirmation.sources)
        return tl_fail_memory(error);
    for (size_t i = 0; i < plan->count; i++) {
        uint32_t shard = plan->tensors[i].stored->shard;
        confirmation.sources[shard] = plan->model->sources[shard];
    }
    size_t threads = tl_min(pipeline->strategy.threads * pipeline->strategy.depth, 16);
    tl_status status = tl_run_tasks(&(tl_tasks){confirm_source, &confirmation, count, threads,
                                                plan->context, &confirmation.canceller},
                                    error);
    free(confirmation.sources);
    return status;
}

tl_status tl_pipeline_finish(tl_pipeline *pipeline, tl_error *error) {
    /* The workers go first, and so leave their connections for confirming. */
    stop(pipeline, NULL, NULL);
    tl_tuner_finish(&pipeline->tuner, trial_rate(pipeline));
    return pipeline->plan->model->kind->confirm ? confirm_sources(pipeline, error) : TL_OK;
}

void tl_pipeline_close(tl_pipeline *pipeline) {
    if (!pipeline)
        return;
    stop(pipeline, NULL, NULL);
    tl_scheduler_free(&pipeline->scheduler);
    tl_plan_free(pipeline->plan);
    free(pipeline);
}
