#include "os/cancel.h"

tl_canceller tl_canceller_of(tl_progress_callback progress, void *context, uint64_t done,
                             uint64_t total) {
    return (tl_canceller){progress, context, done, total, pthread_self(), .asked_at = tl_sys_now()};
}

bool tl_should_continue(void *canceller) {
    tl_canceller *self = canceller;
    if (!self->is_cancelled && self->progress && pthread_equal(pthread_self(), self->caller) &&
        tl_sys_now() - self->asked_at >= TL_PROGRESS_INTERVAL) {
        self->is_cancelled = !self->progress(self->context, self->done, self->total);
        self->asked_at = tl_sys_now();
    }
    return !self->is_cancelled;
}
