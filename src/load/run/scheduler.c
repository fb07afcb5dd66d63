#include "load/run/scheduler.h"

#include <time.h>

#include "base/error.h"
#include "base/heap.h"
#include "os/condition.h"

enum {
    MOST_PARTITIONS = 64 /* The last one takes all the rest. */
};

/* Returns how many there are. `partitions` is NULL to count them. */
static size_t divide(const tl_plan *plan, tl_partition *partitions) {
    size_t count = 0;
    size_t begin = 0;
    do {
        bool takes_rest = plan->mode.is_stream || count + 1 == MOST_PARTITIONS;
        size_t end = takes_rest ? plan->count : begin;
        while (end < plan->count && tl_share_partition(plan->sequence[begin], plan->sequence[end]))
            end++;
        if (partitions)
            partitions[count] = (tl_partition){
                {plan->sequence, .next = begin},
                end,
                .node = end > begin ? plan->sequence[begin]->destination->node : NULL};
        count++;
        begin = end;
    } while (begin < plan->count);
    return count;
}

tl_status tl_scheduler_init(tl_scheduler *scheduler, const tl_plan *plan, tl_error *error) {
    size_t count = divide(plan, NULL);
    *scheduler = (tl_scheduler){.count = plan->count,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .wakes_worker = PTHREAD_COND_INITIALIZER,
                                .partitions = tl_allocate(count, sizeof(tl_partition)),
                                .claims_of = tl_allocate_zeroed(plan->count, sizeof(unsigned))};
    tl_condition_init(&scheduler->wakes_caller);
    if (!tl_fd_cache_init(&scheduler->fd_cache, count) || !scheduler->partitions ||
        !scheduler->claims_of)
        return tl_fail_memory(error);
    scheduler->partition_count = divide(plan, scheduler->partitions);
    return TL_OK;
}

void tl_scheduler_free(tl_scheduler *scheduler) {
    tl_fd_cache_free(&scheduler->fd_cache);
    free(scheduler->claims_of);
    free(scheduler->partitions);
    pthread_cond_destroy(&scheduler->wakes_caller);
    pthread_cond_destroy(&scheduler->wakes_worker);
    pthread_mutex_destroy(&scheduler->lock);
}

void tl_scheduler_start_trial(tl_scheduler *scheduler, tl_setting setting, uint64_t bytes) {
    for (size_t i = 0; i < scheduler->partition_count; i++)
        scheduler->partitions[i].cursor.request_size = setting.request_size;
    scheduler->trial_left = bytes;
    sem_init(&scheduler->free_reads, 0, (unsigned)setting.depth);
}

bool tl_scheduler_begin_read(tl_scheduler *scheduler, bool waits) {
    while (waits && sem_wait(&scheduler->free_reads) != 0)
        continue;
    return waits || sem_trywait(&scheduler->free_reads) == 0;
}

void tl_scheduler_end_read(tl_scheduler *scheduler) {
    sem_post(&scheduler->free_reads);
}

const tl_node *tl_scheduler_assign_node(tl_scheduler *scheduler) {
    return scheduler->partitions[scheduler->workers++ % scheduler->partition_count].node;
}

void tl_scheduler_admit(tl_scheduler *scheduler, size_t count) {
    pthread_mutex_lock(&scheduler->lock);
    scheduler->admitted = count;
    pthread_cond_signal(&scheduler->wakes_worker);
    pthread_mutex_unlock(&scheduler->lock);
}

static size_t limit_of(const tl_scheduler *scheduler, const tl_partition *partition) {
    return tl_min(scheduler->admitted, partition->end);
}

static const tl_planned_tensor *peek(const tl_scheduler *scheduler, tl_partition *partition) {
    return tl_cursor_peek(&partition->cursor, limit_of(scheduler, partition));
}

/* Of those that have a chunk to give, it is the one with the fewest on their way, so that a slow
 * drive cannot take all the workers. Returns NULL if none has. */
static tl_partition *choose_partition(const tl_scheduler *scheduler, const tl_node *node) {
    tl_partition *best = NULL;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < scheduler->partition_count; i++) {
        tl_partition *partition = &scheduler->partitions[i];
        bool is_far = node && (!partition->node || partition->node->number != node->number);
        uint64_t cost = partition->claims + (is_far ? UINT32_MAX : 0);
        if (cost < least && peek(scheduler, partition)) {
            best = partition;
            least = cost;
        }
    }
    return best;
}

static size_t count_arrived(tl_scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->partition_count; i++) {
        tl_partition *partition = &scheduler->partitions[i];
        peek(scheduler, partition);
        while (scheduler->arrived < partition->cursor.next &&
               scheduler->claims_of[scheduler->arrived] == 0)
            scheduler->arrived++;
        if (scheduler->arrived < partition->end)
            break;
    }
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
    pthread_mutex_lock(&scheduler->lock);
    scheduler->wait = wait;
    while (!is_wait_over(scheduler, is_timed ? tl_sys_now() : 0, &result)) {
        if (is_timed)
            tl_condition_wait_until(&scheduler->wakes_caller, &scheduler->lock, wait.time_due);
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

static unsigned *claims_of(const tl_scheduler *scheduler, const tl_claim *claim) {
    return &scheduler->claims_of[claim->chunk.tensors - claim->partition->cursor.sequence];
}

static void cut_chunk(tl_scheduler *scheduler, tl_claim *claim) {
    tl_partition *partition = claim->partition;
    tl_chunk chunk = claim->chunk =
        tl_cursor_next(&partition->cursor, limit_of(scheduler, partition));
    for (size_t i = 0; i < chunk.count; i++)
        claims_of(scheduler, claim)[i]++;
    partition->claims++;
    scheduler->claims++;
    scheduler->trial_left -= tl_min(scheduler->trial_left, chunk.end - chunk.begin);
    /* Waking one worker for each chunk lets the rest sleep when there is little to read. */
    if (scheduler->trial_left == 0)
        pthread_cond_broadcast(&scheduler->wakes_worker);
    else if (choose_partition(scheduler, NULL))
        pthread_cond_signal(&scheduler->wakes_worker);
}

bool tl_scheduler_claim(tl_scheduler *scheduler, const tl_node *node, bool waits, tl_claim *claim) {
    claim->entry = NULL;
    pthread_mutex_lock(&scheduler->lock);
    while (!scheduler->has_failed && scheduler->trial_left > 0) {
        tl_partition *partition = claim->partition = choose_partition(scheduler, node);
        if (partition)
            claim->entry = tl_fd_cache_reserve(&scheduler->fd_cache,
                                               (size_t)(partition - scheduler->partitions),
                                               peek(scheduler, partition)->source);
        if (claim->entry || !waits || (!partition && scheduler->admitted == scheduler->count))
            break;
        pthread_cond_wait(&scheduler->wakes_worker, &scheduler->lock);
    }
    if (claim->entry)
        cut_chunk(scheduler, claim);
    pthread_mutex_unlock(&scheduler->lock);
    return claim->entry != NULL;
}

void tl_scheduler_fail(tl_scheduler *scheduler, const tl_error *failure) {
    pthread_mutex_lock(&scheduler->lock);
    if (!scheduler->has_failed && failure)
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
    claim->partition->claims--;
    scheduler->retired_at = tl_sys_now();
    for (size_t i = 0; i < claim->chunk.count; i++)
        claims_of(scheduler, claim)[i]--;
    if (!failure)
        tl_stats_add(&scheduler->stats, stats);
    if (--claim->entry->users == 0 && choose_partition(scheduler, NULL))
        pthread_cond_signal(&scheduler->wakes_worker);
    if (is_wait_over(scheduler, 0, &(tl_wait_result){0}))
        pthread_cond_signal(&scheduler->wakes_caller);
    pthread_mutex_unlock(&scheduler->lock);
}
