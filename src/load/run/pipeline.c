/* The calling thread's side of the pipeline. */
#include "load/run/pipeline.h"

#include <time.h>

#include "base/error.h"
#include "base/heap.h"
#include "os/machine.h"
#include "os/system.h"

/* Opening the first shard here finds out about O_DIRECT before the engine is chosen. */
static tl_status choose_strategy(tl_pipeline *pipeline, const tl_load_options *options,
                                 tl_error *error) {
    const tl_plan *plan = pipeline->plan;
    tl_source *first = NULL;
    if (plan->count > 0) {
        const tl_shard *shard = &plan->model->shards[plan->sequence[0]->info->shard];
        tl_fd_entry *entry = tl_fd_cache_reserve(&pipeline->fd_cache, shard);
        tl_status status = tl_fd_cache_open(&pipeline->fd_cache, entry, error);
        if (status != TL_OK)
            return status;
        entry->users--;
        first = &entry->source;
    }
    tl_status status = tl_strategy_choose(&pipeline->strategy, plan, options, first, error);
    if (status == TL_OK)
        tl_tuning_start(&pipeline->tuner, &pipeline->strategy, plan, options, first);
    return status;
}

/* There are no workers. */
static void prepare_trial(tl_pipeline *pipeline) {
    size_t size = pipeline->cursor.request_size = pipeline->strategy.request_size;
    pipeline->staging.gpu =
        pipeline->plan->stored_bytes >= TL_WORTH_PINNING ? pipeline->plan->gpu : NULL;
    pipeline->staging.bytes =
        pipeline->strategy.staging_bytes ? pipeline->strategy.staging_bytes : TL_STAGING_BYTES;
    if (pipeline->plan->owned_bytes > TL_ALWAYS_FITS && !pipeline->plan->mode.is_alone)
        pipeline->staging.bytes = tl_fit_memory(pipeline->staging.bytes);
    tl_staging_fit(&pipeline->staging, size + tl_packing_room(pipeline, size));
    pipeline->fd_cache.uses_cufile = pipeline->strategy.engine == TL_ENGINE_CUFILE;
    pipeline->trial_left = pipeline->tuner.trial.bytes;
    pipeline->before_trial = pipeline->stats;
}

static tl_status report_progress(tl_pipeline *pipeline, uint64_t done, tl_error *error) {
    pipeline->reported_at = tl_sys_now();
    if (pipeline->progress(pipeline->progress_context, done, pipeline->plan->bytes))
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_CANCELLED, "%s: the load was cancelled",
                   tl_show_string(pipeline->plan->model->path).text);
}

static uint64_t next_report(const tl_pipeline *pipeline, uint64_t done) {
    return pipeline->progress ? done + pipeline->plan->bytes / 100 + 1 : UINT64_MAX;
}

tl_status tl_pipeline_open(const tl_model *model, const tl_load_options *options, tl_load_mode mode,
                           tl_pipeline **result, tl_error *error) {
    tl_plan *plan = NULL;
    tl_status status = tl_plan_create(model, options, mode, &plan, error);
    if (status != TL_OK)
        return status;
    tl_pipeline *pipeline = tl_allocate(1, sizeof *pipeline);
    if (!pipeline) {
        tl_plan_release(plan);
        return tl_fail_memory(error);
    }
    *pipeline = (tl_pipeline){
        .plan = plan,
        .placer = tl_placer_for(plan, options),
        .cuda_stream = options->cuda_stream,
        .progress = options->progress,
        .progress_context = options->progress_context,
        .findings = {.on_damage = options->on_damage, .context = options->damage_context},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .work_changed = PTHREAD_COND_INITIALIZER,
        .news = PTHREAD_COND_INITIALIZER,
        .cursor = {.sequence = plan->sequence},
    };
    tl_model_use(model);
    pipeline->report_due = next_report(pipeline, 0);
    tl_staging_init(&pipeline->staging, tl_request_size(options));
    tl_fd_cache_init(&pipeline->fd_cache, tl_cache_policy(options), tl_plan_is_sparse(plan));
    status = choose_strategy(pipeline, options, error);
    if (status == TL_OK)
        prepare_trial(pipeline);
    if (status == TL_OK && pipeline->progress)
        status = report_progress(pipeline, 0, error);
    if (status == TL_OK)
        *result = pipeline;
    else
        tl_plan_release(tl_pipeline_close(pipeline));
    return status;
}

/* Returns when the workers have gone, with the first failure of all. */
static tl_status stop(tl_pipeline *pipeline, const tl_error *failure, tl_error *error) {
    tl_pipeline_fail(pipeline, failure);
    tl_thread_group_join(&pipeline->thread_group);
    return tl_fail_as(error, &pipeline->failure);
}

static tl_status start_trial(tl_pipeline *pipeline, tl_error *error) {
    tl_error failure;
    pipeline->trial_started_at = tl_sys_now();
    if (tl_thread_group_start(&pipeline->thread_group, pipeline->strategy.threads, tl_worker_run,
                              pipeline, &failure) != TL_OK) {
        tl_error_prefix_path(&failure, pipeline->plan->model->path);
        return stop(pipeline, &failure, error);
    }
    pipeline->threads = pipeline->thread_group.count;
    return TL_OK;
}

/* An allocator may hand out memory that queued work still uses, so this follows each placing. */
static tl_status follow_caller(tl_pipeline *pipeline, tl_error *error) {
    const tl_gpu *gpu = pipeline->plan->gpu;
    tl_status status =
        gpu ? tl_copy_stream_follow(&pipeline->copy_stream, gpu, pipeline->cuda_stream, error)
            : TL_OK;
    if (gpu && status == TL_OK && pipeline->fd_cache.uses_cufile)
        status = tl_copy_stream_catch_up(&pipeline->copy_stream, error);
    if (status != TL_OK)
        tl_error_prefix_path(error, pipeline->plan->model->path);
    return status;
}

tl_status tl_pipeline_admit(tl_pipeline *pipeline, size_t count, tl_error *error) {
    tl_error failure;
    if (tl_place(&pipeline->placer, pipeline->admitted, count, &failure) != TL_OK ||
        follow_caller(pipeline, &failure) != TL_OK)
        return stop(pipeline, &failure, error);
    pthread_mutex_lock(&pipeline->lock);
    pipeline->admitted = count;
    pthread_cond_signal(&pipeline->work_changed);
    pthread_mutex_unlock(&pipeline->lock);

    return pipeline->threads > 0 || pipeline->strategy.threads == 0 ? TL_OK
                                                                    : start_trial(pipeline, error);
}

/* The workers have gone. Returns 0 if the trial was no measure of the storage. */
static double trial_rate(const tl_pipeline *pipeline) {
    const tl_stats *now = &pipeline->stats;
    uint64_t bytes = now->read_bytes - pipeline->before_trial.read_bytes;
    if (now->queue_refused || now->cufile_refusal ||
        now->copied_bytes - pipeline->before_trial.copied_bytes >= bytes / 8)
        return 0;
    return (double)bytes * TL_SECOND / (double)(pipeline->retired_at - pipeline->trial_started_at);
}

static tl_status change_trials(tl_pipeline *pipeline, tl_error *error) {
    tl_thread_group_join(&pipeline->thread_group);
    tl_tuner_advance(&pipeline->tuner, trial_rate(pipeline));
    tl_strategy_follow(&pipeline->strategy, pipeline->plan, pipeline->tuner.trial.setting);
    prepare_trial(pipeline);
    return start_trial(pipeline, error);
}

typedef struct confirmation {
    tl_object **objects; /* For each shard; NULL if nothing of it was read. */
    tl_canceller canceller;
} confirmation;

static tl_status confirm_object(void *context, size_t number, tl_error *error) {
    confirmation *confirmation = context;
    tl_object *object = confirmation->objects[number];
    return object ? tl_object_check(object,
                                    (tl_cancel_check){tl_should_continue, &confirmation->canceller},
                                    error)
                  : TL_OK;
}

tl_status tl_pipeline_confirm(tl_pipeline *pipeline, tl_error *error) {
    const tl_plan *plan = pipeline->plan;
    if (!plan->model->endpoint)
        return TL_OK;
    /* Workers that find nothing left to claim go, and leave their connections for this. */
    pthread_mutex_lock(&pipeline->lock);
    pthread_cond_broadcast(&pipeline->work_changed);
    pthread_mutex_unlock(&pipeline->lock);
    tl_thread_group_join(&pipeline->thread_group);
    size_t count = plan->model->shard_count;
    tl_object **objects = tl_allocate_zeroed(count, sizeof(tl_object *));
    if (!objects)
        return tl_fail_memory(error);
    for (size_t i = 0; i < plan->count; i++) {
        uint32_t shard = plan->tensors[i].stored->shard;
        objects[shard] = plan->model->shards[shard].object;
    }
    size_t threads = pipeline->strategy.threads * pipeline->strategy.depth;
    confirmation confirmation = {
        objects,
        tl_canceller_of(pipeline->progress, pipeline->progress_context, plan->bytes, plan->bytes)};
    tl_status status = tl_run_cancellable_tasks(
        confirm_object, &confirmation, count, tl_min(threads, 16), &confirmation.canceller, error);
    free(objects);
    return status;
}

void tl_pipeline_finish(tl_pipeline *pipeline) {
    stop(pipeline, &(tl_error){.status = TL_ERROR_CANCELLED}, NULL);
    tl_tuner_finish(&pipeline->tuner, trial_rate(pipeline));
}

typedef enum news {
    NEWS_ARRIVED,
    NEWS_PROGRESS,
    NEWS_TRIAL_OVER,
    NEWS_FAILED,
} news;

/* The lock is held. */
static news wait_for_news(tl_pipeline *pipeline) {
    for (;;) {
        if (pipeline->failure.status != TL_OK)
            return NEWS_FAILED;
        bool arrived = tl_pipeline_count_arrived(pipeline) >= pipeline->awaited;
        bool at_end = arrived && pipeline->awaited == pipeline->plan->count;
        uint64_t due = pipeline->reported_at + TL_PROGRESS_INTERVAL;
        if (pipeline->progress && !pipeline->reported_end &&
            (at_end || pipeline->stats.bytes >= pipeline->report_due || tl_sys_now() >= due)) {
            pipeline->reported_end = at_end;
            return NEWS_PROGRESS;
        }
        if (arrived)
            return NEWS_ARRIVED;
        if (tl_pipeline_is_between_trials(pipeline))
            return NEWS_TRIAL_OVER;
        if (pipeline->progress)
            pthread_cond_clockwait(
                &pipeline->news, &pipeline->lock, CLOCK_MONOTONIC,
                &(struct timespec){(time_t)(due / TL_SECOND), (long)(due % TL_SECOND)});
        else
            pthread_cond_wait(&pipeline->news, &pipeline->lock);
    }
}

tl_status tl_pipeline_await(tl_pipeline *pipeline, size_t count, tl_error *error) {
    if (pipeline->strategy.threads == 0 && pipeline->cursor.next < count)
        tl_worker_run(pipeline);
    for (;;) {
        pthread_mutex_lock(&pipeline->lock);
        pipeline->awaited = count;
        news news = wait_for_news(pipeline);
        uint64_t done = pipeline->stats.bytes;
        if (news == NEWS_PROGRESS)
            pipeline->report_due = next_report(pipeline, done);
        pthread_mutex_unlock(&pipeline->lock);

        if (news == NEWS_ARRIVED)
            return TL_OK;
        if (news == NEWS_FAILED)
            return stop(pipeline, &pipeline->failure, error);
        tl_error failure;
        if (news == NEWS_TRIAL_OVER && change_trials(pipeline, &failure) != TL_OK)
            return tl_fail_as(error, &failure);
        if (news == NEWS_PROGRESS && report_progress(pipeline, done, &failure) != TL_OK)
            return stop(pipeline, &failure, error);
    }
}

tl_plan *tl_pipeline_close(tl_pipeline *pipeline) {
    tl_plan *plan = pipeline->plan;
    stop(pipeline, &(tl_error){.status = TL_ERROR_CANCELLED}, NULL);
    tl_fd_cache_free(&pipeline->fd_cache);
    tl_model_close(plan->model);
    tl_staging_free(&pipeline->staging);
    tl_copy_stream_close(&pipeline->copy_stream);
    pthread_cond_destroy(&pipeline->news);
    pthread_cond_destroy(&pipeline->work_changed);
    pthread_mutex_destroy(&pipeline->lock);
    free(pipeline);
    return plan;
}
