/* Threads that work on one job. They come from a context and go back to it, or else end with it. */
#ifndef TL_OS_THREAD_GROUP_H
#define TL_OS_THREAD_GROUP_H

#include "os/cancel.h"
#include "os/context.h"

enum {
    TL_MOST_THREADS = 256 /* For one job, unless the caller asks for more. */
};

/* It starts zeroed, but for any context. */
typedef struct tl_thread_group {
    tl_context *context;
    tl_resource *threads;
    size_t count;
} tl_thread_group;

/* Runs `run(argument)` on up to `wanted` threads. It fails only if not even one starts. */
tl_status tl_thread_group_start(tl_thread_group *group, size_t wanted, void *(*run)(void *),
                                void *argument, tl_error *error);

/* Waits for them all. Does nothing to a thread group that has none. */
void tl_thread_group_join(tl_thread_group *group);

typedef struct tl_tasks {
    tl_status (*run)(void *argument, size_t index, tl_error *error);
    void *argument;
    size_t count;
    size_t threads; /* At most so many, the caller's among them. */
    /* These may be NULL. The caller goes on asking the canceller while it waits for the tasks. */
    tl_context *context;
    tl_canceller *canceller;
} tl_tasks;

/* Runs a task for each index below the count. The lowest index that fails supplies the error. */
tl_status tl_run_tasks(const tl_tasks *tasks, tl_error *error);

#endif
