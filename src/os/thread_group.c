#include "os/thread_group.h"

#include <stdatomic.h>

#include "base/error.h"
#include "base/heap.h"
#include "os/system.h"

tl_status tl_thread_group_start(tl_thread_group *group, size_t wanted, void *(*run)(void *),
                                void *argument, tl_error *error) {
    *group = (tl_thread_group){.threads = tl_allocate(wanted, sizeof *group->threads)};
    if (!group->threads)
        return tl_fail_memory(error);
    int result = 0;
    while (group->count < wanted &&
           (result = tl_sys_start_thread(&group->threads[group->count], run, argument)) == 0)
        group->count++;
    if (group->count > 0)
        return TL_OK;
    tl_thread_group_join(group);
    return tl_fail_system(error, -result, NULL, "start a thread");
}

void tl_thread_group_join(tl_thread_group *group) {
    for (size_t i = 0; i < group->count; i++)
        pthread_join(group->threads[i], NULL);
    free(group->threads);
    *group = (tl_thread_group){0};
}

typedef struct task_list {
    tl_task task;
    void *context;
    atomic_size_t next;
    atomic_size_t end; /* Lowered to the first index that failed. */
    pthread_mutex_t lock;
    tl_error failure;
} task_list;

static void *run_tasks(void *argument) {
    task_list *list = argument;
    tl_error error;
    for (size_t index = list->next++; index < list->end; index = list->next++) {
        if (list->task(list->context, index, &error) == TL_OK)
            continue;
        pthread_mutex_lock(&list->lock);
        if (index < list->end) {
            list->end = index;
            list->failure = error;
        }
        pthread_mutex_unlock(&list->lock);
    }
    return NULL;
}

static void await_workers(tl_thread_group *workers, tl_canceller *canceller) {
    while (canceller && workers->count > 0 && tl_should_continue(canceller)) {
        struct timespec due = tl_sys_deadline(TL_PROGRESS_INTERVAL);
        if (pthread_timedjoin_np(workers->threads[workers->count - 1], NULL, &due) == 0)
            workers->count--;
    }
    tl_thread_group_join(workers);
}

tl_status tl_run_cancellable_tasks(tl_task task, void *context, size_t count, size_t threads,
                                   tl_canceller *canceller, tl_error *error) {
    task_list list = {
        .task = task, .context = context, .end = count, .lock = PTHREAD_MUTEX_INITIALIZER};
    tl_thread_group workers = {0};
    if (tl_min(threads, count) > 1)
        tl_thread_group_start(&workers, tl_min(threads, count) - 1, run_tasks, &list, NULL);
    run_tasks(&list);
    await_workers(&workers, canceller);
    pthread_mutex_destroy(&list.lock);
    if (list.end < count)
        return tl_fail_as(error, &list.failure);
    return canceller && canceller->is_cancelled
               ? TL_FAIL(error, TL_ERROR_CANCELLED, "reading was cancelled")
               : TL_OK;
}

tl_status tl_run_tasks(tl_task task, void *context, size_t count, size_t threads, tl_error *error) {
    return tl_run_cancellable_tasks(task, context, count, threads, NULL, error);
}
