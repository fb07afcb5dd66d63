/* The workers' side of the pipeline: handing chunks out and taking them back. */
#include "load/run/pipeline.h"

#include "os/system.h"

tl_fd_entry *tl_pipeline_claim(tl_pipeline *pipeline, bool wait, tl_chunk *chunk) {
    const tl_plan *plan = pipeline->plan;
    tl_fd_entry *entry = NULL;
    pthread_mutex_lock(&pipeline->lock);
    while (pipeline->failure.status == TL_OK && pipeline->trial_left > 0) {
        const tl_tensor *next = tl_cursor_peek(&pipeline->cursor, pipeline->admitted);
        if (next)
            entry =
                tl_fd_cache_reserve(&pipeline->fd_cache, &plan->model->shards[next->info->shard]);
        /* A worker on the calling thread would wait for itself to admit more. */
        if (entry || !wait || pipeline->strategy.threads == 0 ||
            pipeline->cursor.next == plan->count)
            break;
        pthread_cond_wait(&pipeline->work_changed, &pipeline->lock);
    }
    if (entry) {
        *chunk = tl_cursor_next(&pipeline->cursor, pipeline->admitted);
        for (size_t i = 0; i < chunk->count; i++)
            chunk->tensors[i]->reads_in_flight++;
        pipeline->claimed++;
        pipeline->trial_left -= tl_min(pipeline->trial_left, chunk->end - chunk->begin);
        /* Waking one worker for each chunk spares the rest a stampede when there is little. */
        if (pipeline->trial_left == 0)
            pthread_cond_broadcast(&pipeline->work_changed);
        else if (pipeline->cursor.next < pipeline->admitted)
            pthread_cond_signal(&pipeline->work_changed);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return entry;
}

static void record_failure(tl_pipeline *pipeline, const tl_error *failure) {
    if (pipeline->failure.status == TL_OK)
        pipeline->failure = *failure;
    pipeline->has_failed = true;
    pthread_cond_broadcast(&pipeline->work_changed);
    pthread_cond_signal(&pipeline->news);
}

void tl_pipeline_fail(tl_pipeline *pipeline, const tl_error *failure) {
    pthread_mutex_lock(&pipeline->lock);
    record_failure(pipeline, failure);
    pthread_mutex_unlock(&pipeline->lock);
}

size_t tl_pipeline_count_arrived(tl_pipeline *pipeline) {
    tl_cursor_peek(&pipeline->cursor, pipeline->admitted);
    while (pipeline->arrived < pipeline->cursor.next &&
           pipeline->plan->sequence[pipeline->arrived]->reads_in_flight == 0)
        pipeline->arrived++;
    return pipeline->arrived;
}

static void add_stats(tl_stats *total, const tl_stats *part) {
    total->bytes += part->bytes;
    total->read_bytes += part->read_bytes;
    total->direct_bytes += part->direct_bytes;
    total->copied_bytes += part->copied_bytes;
    total->queued_bytes += part->queued_bytes;
    total->cufile_bytes += part->cufile_bytes;
    total->rdma_bytes += part->rdma_bytes;
    if (part->rdma_refusal)
        total->rdma_refusal = part->rdma_refusal;
    if (part->cufile_refusal)
        total->cufile_refusal = part->cufile_refusal;
    total->direct_refused |= part->direct_refused;
    total->queue_refused |= part->queue_refused;
}

void tl_pipeline_retire(tl_pipeline *pipeline, const tl_chunk *chunk, tl_fd_entry *entry,
                        const tl_stats *stats, const tl_error *failure) {
    pthread_mutex_lock(&pipeline->lock);
    pipeline->claimed--;
    pipeline->retired_at = tl_sys_now();
    if (--entry->users == 0 && pipeline->cursor.next < pipeline->admitted)
        pthread_cond_signal(&pipeline->work_changed);
    if (failure) {
        record_failure(pipeline, failure);
    } else {
        for (size_t i = 0; i < chunk->count; i++)
            chunk->tensors[i]->reads_in_flight--;
        add_stats(&pipeline->stats, stats);
        if (tl_pipeline_count_arrived(pipeline) >= pipeline->awaited ||
            pipeline->stats.bytes >= pipeline->report_due ||
            tl_pipeline_is_between_trials(pipeline))
            pthread_cond_signal(&pipeline->news);
    }
    pthread_mutex_unlock(&pipeline->lock);
}
