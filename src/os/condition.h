/* Waiting on a condition until a time of tl_sys_now(). glibc before 2.30 has no call for that. */
#ifndef TL_OS_CONDITION_H
#define TL_OS_CONDITION_H

#include <pthread.h>

#include "os/system.h"

static inline void tl_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

static inline void tl_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                                           uint64_t due) {
    pthread_cond_timedwait(condition, lock,
                           &(struct timespec){(time_t)(due / TL_SECOND), (long)(due % TL_SECOND)});
}

#endif
