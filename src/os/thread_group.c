#include "os/thread_group.h"

#include <semaphore.h>
#include <string.h>

#include "base/error.h"
#include "base/heap.h"
#include "os/system.h"

typedef struct thread {
    tl_resource resource; /* First, so that a resource is its thread. */
    pthread_t id;
    bool lasts;           /* It waits for another job after its first. */
    void *(*run)(void *); /* NULL tells it to end. */
    void *argument;
    tl_cpu_set cpus; /* Those of the thread that gave it its job, as a new thread would have. */
    bool must_move;
    sem_t has_job;
    sem_t is_done;
} thread;

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *run_jobs(void *argument) {
    thread *self = argument;
    do {
        await(&self->has_job);
        if (!self->run)
            break;
        if (self->must_move)
            tl_sys_set_affinity(&self->cpus);
        self->run(self->argument);
        sem_post(&self->is_done);
    } while (self->lasts);
    return NULL;
}

static void destroy(tl_resource *resource) {
    thread *self = (thread *)resource;
    self->run = NULL;
    sem_post(&self->has_job);
    pthread_join(self->id, NULL);
    free(self);
}

static const tl_resource_kind kind = {destroy};

/* Returns 0 or a negative errno. `cpus` may be NULL. */
static int add_thread(tl_thread_group *group, void *(*run)(void *), void *argument,
                      const tl_cpu_set *cpus) {
    thread *added = (thread *)tl_context_take(group->context, &kind, NULL, 0);
    bool is_new = !added;
    if (is_new && !(added = tl_allocate(1, sizeof *added)))
        return -ENOMEM;
    if (is_new) {
        *added = (thread){{.kind = &kind}, .lasts = tl_context_lasts(group->context)};
        sem_init(&added->has_job, 0, 0);
        sem_init(&added->is_done, 0, 0);
    }
    added->must_move = cpus && !is_new && memcmp(cpus, &added->cpus, sizeof *cpus) != 0;
    if (cpus)
        added->cpus = *cpus;
    added->run = run;
    added->argument = argument;
    sem_post(&added->has_job);
    int result = is_new ? tl_sys_start_thread(&added->id, run_jobs, added) : 0;
    if (result < 0) {
        free(added);
        return result;
    }
    added->resource.next = group->threads;
    group->threads = &added->resource;
    group->count++;
    return 0;
}

tl_status tl_thread_group_start(tl_thread_group *group, size_t wanted, void *(*run)(void *),
                                void *argument, tl_error *error) {
    tl_cpu_set cpus = {0};
    bool knows_cpus = tl_context_lasts(group->context) && tl_sys_affinity(&cpus) > 0;
    int result = 0;
    while (result == 0 && group->count < wanted)
        result = add_thread(group, run, argument, knows_cpus ? &cpus : NULL);
    return group->count > 0 ? TL_OK : tl_fail_system(error, -result, NULL, "start a thread");
}

/* `canceller` may be NULL. */
static void join(tl_thread_group *group, tl_canceller *canceller) {
    for (; group->threads; group->count--) {
        thread *first = (thread *)group->threads;
        group->threads = first->resource.next;
        bool is_done = false;
        while (!is_done && canceller && tl_should_continue(canceller)) {
            struct timespec due = tl_sys_deadline(TL_PROGRESS_INTERVAL);
            is_done = sem_timedwait(&first->is_done, &due) == 0;
        }
        if (!is_done)
            await(&first->is_done);
        tl_context_give(group->context, &first->resource, TL_MOST_THREADS);
    }
}

void tl_thread_group_join(tl_thread_group *group) {
    join(group, NULL);
}

typedef struct task_list {
    const tl_tasks *tasks;
    atomic_size_t next;
    atomic_size_t end; /* Lowered to the first index that failed. */
    pthread_mutex_t lock;
    tl_error failure;
} task_list;

static void *run_tasks(void *argument) {
    task_list *list = argument;
    tl_error error;
    for (size_t index = list->next++; index < list->end; index = list->next++) {
        if (list->tasks->run(list->tasks->argument, index, &error) == TL_OK)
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

tl_status tl_run_tasks(const tl_tasks *tasks, tl_error *error) {
    task_list list = {tasks, .end = tasks->count, .lock = PTHREAD_MUTEX_INITIALIZER};
    tl_thread_group workers = {.context = tasks->context};
    size_t threads = tl_min(tasks->threads, tasks->count);
    if (threads > 1)
        tl_thread_group_start(&workers, threads - 1, run_tasks, &list, NULL);
    run_tasks(&list);
    join(&workers, tasks->canceller);
    pthread_mutex_destroy(&list.lock);
    if (list.end < tasks->count)
        return tl_fail_as(error, &list.failure);
    return tasks->canceller && tasks->canceller->is_cancelled
               ? TL_FAIL(error, TL_ERROR_CANCELLED, "reading was cancelled")
               : TL_OK;
}
