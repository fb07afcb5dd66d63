#include "memory/staging.h"

#include "base/arithmetic.h"
#include "memory/device.h"

/* Every read for a GPU is staged. This is 5 ms of them at 50 GB/s. */
#define PINNED_BYTES (256 * TL_MIB)

void tl_staging_init(tl_staging *staging, size_t usual_size) {
    *staging = (tl_staging){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .returned = PTHREAD_COND_INITIALIZER,
    };
    tl_staging_fit(staging, usual_size);
}

static void release_idle(tl_staging *staging) {
    while (staging->idle_count > 0)
        tl_buffer_release(staging->idle[--staging->idle_count]);
}

void tl_staging_fit(tl_staging *staging, size_t usual_size) {
    size_t bytes = staging->bytes ? staging->bytes : TL_STAGING_BYTES;
    size_t limit =
        tl_clamp((staging->gpu ? PINNED_BYTES : bytes) / usual_size, 1, TL_STAGING_MOST_BUFFERS);
    if (limit != staging->limit)
        release_idle(staging);
    staging->limit = limit;
}

void tl_staging_free(tl_staging *staging) {
    release_idle(staging);
    pthread_cond_destroy(&staging->returned);
    pthread_mutex_destroy(&staging->lock);
}

tl_status tl_staging_take(tl_staging *staging, size_t size, bool wait, tl_buffer **buffer,
                          tl_error *error) {
    pthread_mutex_lock(&staging->lock);
    while (wait && staging->lent == staging->limit)
        pthread_cond_wait(&staging->returned, &staging->lock);
    bool granted = staging->lent < staging->limit;
    staging->lent += granted;
    /* The buffer that came back last is the likeliest to be in a CPU's cache. */
    *buffer = granted && staging->idle_count > 0 ? staging->idle[--staging->idle_count] : NULL;
    pthread_mutex_unlock(&staging->lock);

    if (!granted || (*buffer && (*buffer)->size >= size))
        return TL_OK;
    tl_buffer_release(*buffer);
    *buffer = NULL;
    tl_status status = staging->gpu ? tl_buffer_create_pinned(staging->gpu, size, buffer, error)
                                    : tl_buffer_create(size, 4 * TL_KIB, buffer, error);
    if (status != TL_OK)
        tl_staging_give_back(staging, NULL);
    return status;
}

void tl_staging_give_back(tl_staging *staging, tl_buffer *buffer) {
    pthread_mutex_lock(&staging->lock);
    if (buffer)
        staging->idle[staging->idle_count++] = buffer;
    staging->lent--;
    pthread_cond_signal(&staging->returned);
    pthread_mutex_unlock(&staging->lock);
}
