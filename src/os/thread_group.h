/* Threads that live for one job. Nothing is kept between jobs, so a fork finds none. */
#ifndef TL_OS_THREAD_GROUP_H
#define TL_OS_THREAD_GROUP_H

#include <pthread.h>
#include <stddef.h>

#include <tensorlift/error.h>

#include "os/cancel.h"

typedef struct tl_thread_group {
    pthread_t *threads;
    size_t count;
} tl_thread_group;

/* Runs `run(argument)` on up to `wanted` new threads. It fails only if not even one starts. */
tl_status tl_thread_group_start(tl_thread_group *group, size_t wanted, void *(*run)(void *),
                                void *argument, tl_error *error);

/* Waits for them all. Does nothing to a thread group that is zeroed or was joined already. */
void tl_thread_group_join(tl_thread_group *group);

typedef tl_status (*tl_task)(void *context, size_t index, tl_error *error);

/* Runs the task for each index below `count`, on up to `threads` threads, the caller's among
 * them. If any fails, the lowest index that does supplies the error. */
tl_status tl_run_tasks(tl_task task, void *context, size_t count, size_t threads, tl_error *error);

/* The same for tasks that ask a canceller. The caller goes on asking while it waits for them. */
tl_status tl_run_cancellable_tasks(tl_task task, void *context, size_t count, size_t threads,
                                   tl_canceller *canceller, tl_error *error);

#endif
