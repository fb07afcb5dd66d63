#include "load/run/scheduler.h"

#include <time.h>

#include "base/error.h"
#include "base/heap.h"
#include "os/system.h"

tl_status tl_scheduler_init(tl_scheduler *scheduler, const tl_plan *plan, tl_error *error) {
    *scheduler = (tl_scheduler){.count = plan->count,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .wakes_worker = PTHREAD_COND_INITIALIZER,
                                .wakes_caller = PTHREAD_COND_INITIALIZER,
                                .cursor = {.sequence = plan->sequence},
                                .claims_of = tl_allocate_zeroed(plan->count, sizeof(unsigned))};
    tl_fd_cache_init(&scheduler->fd_cache);
    return scheduler->claims_of ? TL_OK : tl_fail_memory(error);
}

void tl_scheduler_free(tl_scheduler *scheduler) {
    tl_fd_cache_free(&scheduler->fd_cache);
    free(scheduler->claims_of);
    pthread_cond_destroy(&scheduler->wakes_caller);
    pthread_cond_destroy(&scheduler->wakes_worker);
    pthread_mutex_destroy(&scheduler->lock);
}

void tl_scheduler_admit(tl_scheduler *scheduler, size_t count) {
    pthread_mutex_lock(&scheduler->lock);
    scheduler->admitted = count;
    pthread_cond_signal(&scheduler->wakes_worker);
    pthread_mutex_unlock(&scheduler->lock);
}

static size_t count_arrived(tl_scheduler *scheduler) {
    tl_cursor_peek(&scheduler->cursor, scheduler->admitted);
    while (scheduler->arrived < scheduler->cursor.next &&
           scheduler->claims_of[scheduler->arrived] == 0)
        scheduler->arrived++;
    return scheduler->arrived;
}

/* Returns false while the wait goes on. A caller whose tensors are always there already must still
 * hear what is due, until the very end. */
static bool is_wait_over(tl_scheduler *scheduler, uint64_t now, tl_wait_result *result) {
    const tl_wait *wait = &scheduler->wait;
    bool has_arrived = count_arrived(scheduler) >= wait->count;
    bool is_due = scheduler->stats.bytes >= wait->bytes_due || now >= wait->time_due;
    if (scheduler->has_failed)
        *result = TL_WAIT_FAILED;
    else if (has_arrived && (!is_due || wait->count == scheduler->count))
        *result = TL_WAIT_ARRIVED;
    else if (is_due)
        *result = TL_WAIT_DUE;
    else if (scheduler->trial_left == 0 && scheduler->claims == 0)
        *result = TL_WAIT_TRIAL_OVER;
    else
        return false;
    return true;
}

tl_wait_result tl_scheduler_wait(tl_scheduler *scheduler, tl_wait wait) {
    tl_wait_result result = TL_WAIT_FAILED;
    bool is_timed = wait.time_due != UINT64_MAX;
    struct timespec due = {(time_t)(wait.time_due / TL_SECOND), (long)(wait.time_due % TL_SECOND)};
    pthread_mutex_lock(&scheduler->lock);
    scheduler->wait = wait;
    while (!is_wait_over(scheduler, is_timed ? tl_sys_now() : 0, &result)) {
        if (is_timed)
            pthread_cond_clockwait(&scheduler->wakes_caller, &scheduler->lock, CLOCK_MONOTONIC,
                                   &due);
        else
            pthread_cond_wait(&scheduler->wakes_caller, &scheduler->lock);
    }
    pthread_mutex_unlock(&scheduler->lock);
    return result;
}

tl_stats tl_scheduler_stats(tl_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    tl_stats stats = scheduler->stats;
    pthread_mutex_unlock(&scheduler->lock);
    return stats;
}

static unsigned *claims_of(const tl_scheduler *scheduler, const tl_chunk *chunk) {
    return &scheduler->claims_of[chunk->tensors - scheduler->cursor.sequence];
}

bool tl_scheduler_claim(tl_scheduler *scheduler, bool waits, tl_claim *claim) {
    tl_cursor *cursor = &scheduler->cursor;
    claim->entry = NULL;
    pthread_mutex_lock(&scheduler->lock);
    while (!scheduler->has_failed && scheduler->trial_left > 0) {
        const tl_planned_tensor *next = tl_cursor_peek(cursor, scheduler->admitted);
        if (next)
            claim->entry = tl_fd_cache_reserve(&scheduler->fd_cache, next->source);
        if (claim->entry || !waits || cursor->next == scheduler->count)
            break;
        pthread_cond_wait(&scheduler->wakes_worker, &scheduler->lock);
    }
    if (claim->entry) {
        tl_chunk chunk = claim->chunk = tl_cursor_next(cursor, scheduler->admitted);
        for (size_t i = 0; i < chunk.count; i++)
            claims_of(scheduler, &chunk)[i]++;
        scheduler->claims++;
        scheduler->trial_left -= tl_min(scheduler->trial_left, chunk.end - chunk.begin);
        /* Waking one worker for each chunk lets the rest sleep when there is little to read. */
        if (scheduler->trial_left == 0)
            pthread_cond_broadcast(&scheduler->wakes_worker);
        else if (cursor->next < scheduler->admitted)
            pthread_cond_signal(&scheduler->wakes_worker);
    }
    pthread_mutex_unlock(&scheduler->lock);
    return claim->entry != NULL;
}

void tl_scheduler_fail(tl_scheduler *scheduler, const tl_error *failure) {
    pthread_mutex_lock(&scheduler->lock);
    if (!scheduler->has_failed)
        scheduler->failure = *failure;
    scheduler->has_failed = true;
    pthread_cond_broadcast(&scheduler->wakes_worker);
    pthread_cond_signal(&scheduler->wakes_caller);
    pthread_mutex_unlock(&scheduler->lock);
}

void tl_scheduler_retire(tl_scheduler *scheduler, const tl_claim *claim, const tl_stats *stats,
                         const tl_error *failure) {
    if (failure)
        tl_scheduler_fail(scheduler, failure);
    pthread_mutex_lock(&scheduler->lock);
    scheduler->claims--;
    scheduler->retired_at = tl_sys_now();
    for (size_t i = 0; i < claim->chunk.count; i++)
        claims_of(scheduler, &claim->chunk)[i]--;
    if (!failure)
        tl_stats_add(&scheduler->stats, stats);
    if (--claim->entry->users == 0 && scheduler->cursor.next < scheduler->admitted)
        pthread_cond_signal(&scheduler->wakes_worker);
    if (is_wait_over(scheduler, 0, &(tl_wait_result){0}))
        pthread_cond_signal(&scheduler->wakes_caller);
    pthread_mutex_unlock(&scheduler->lock);
}
