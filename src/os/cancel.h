/* Letting the caller's progress callback cancel a wait in which nothing progresses. */
#ifndef TL_OS_CANCEL_H
#define TL_OS_CANCEL_H

#include <pthread.h>
#include <stdatomic.h>

#include <tensorlift/progress.h>

#include "os/system.h"

#define TL_PROGRESS_INTERVAL (TL_SECOND / 20)

typedef struct tl_canceller {
    tl_progress_callback progress; /* It may be NULL. */
    void *context;
    uint64_t done; /* What the callback is told. */
    uint64_t total;
    pthread_t caller;
    uint64_t asked_at;
    atomic_bool is_cancelled;
} tl_canceller;

/* For the calling thread. */
tl_canceller tl_canceller_of(tl_progress_callback progress, void *context, uint64_t done,
                             uint64_t total);

/* Takes a tl_canceller, and returns false once it is cancelled. Any thread may ask. The callback
 * runs only on the caller's, and only when an interval has passed. */
bool tl_should_continue(void *canceller);

/* Lets a caller stop a request that waits. Any thread may ask it. */
typedef struct tl_cancel_check {
    bool (*should_continue)(void *context); /* It may be NULL. */
    void *context;
} tl_cancel_check;

static inline bool tl_is_cancelled(tl_cancel_check check) {
    return check.should_continue && !check.should_continue(check.context);
}

/* The canceller may be NULL. */
static inline tl_cancel_check tl_cancel_check_of(tl_canceller *canceller) {
    return (tl_cancel_check){canceller ? tl_should_continue : NULL, canceller};
}

#endif
