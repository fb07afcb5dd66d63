#include "memory/staging.h"

#include "base/heap.h"
#include "memory/device.h"

/* Every read for a GPU is staged. The first is 5 ms of them at 50 GB/s. */
#define PINNED_BYTES (256 * TL_MIB)
#define MOST_PINNED_BYTES TL_GIB

/* Pinning pays only for buffers that are used again and again: by a large job, or by many. */
#define WORTH_PINNING (64 * TL_MIB)
#define WORTH_PINNING_TO_KEEP (256 * TL_KIB)

/* Small buffers must not become so many that allocating them takes longer than using them. */
#define USUAL_MOST_BUFFERS 128

static void destroy(tl_resource *resource) {
    tl_buffer_release((tl_buffer *)resource);
}

static const tl_resource_kind pageable = {destroy};
static const tl_resource_kind pinned = {destroy};

/* The heap keeps small buffers well enough by itself. */
static void release_idle(tl_staging *staging) {
    size_t most = staging->limit * (staging->gpu ? (size_t)staging->gpu->count : 1);
    for (tl_resource *first = NULL; (first = staging->idle);) {
        staging->idle = first->next;
        tl_context_give(((tl_buffer *)first)->is_ours ? staging->context : NULL, first, most);
    }
}

void tl_staging_init(tl_staging *staging, tl_context *context, size_t buffer_size) {
    *staging =
        (tl_staging){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .context = context};
    tl_staging_fit(staging, (tl_staging_need){buffer_size, .bytes = TL_STAGING_BYTES});
}

void tl_staging_fit(tl_staging *staging, tl_staging_need need) {
    bool pins = need.gpu && (need.total >= WORTH_PINNING || (need.total >= WORTH_PINNING_TO_KEEP &&
                                                             tl_context_lasts(staging->context)));
    size_t limit =
        tl_clamp((pins ? PINNED_BYTES : need.bytes) / need.buffer_size, 1, USUAL_MOST_BUFFERS);
    limit = tl_max(limit, pins ? tl_min(need.busy_threads, MOST_PINNED_BYTES / need.buffer_size)
                               : need.busy_threads);
    const tl_gpu *gpu = pins ? need.gpu : NULL;
    if (limit != staging->limit || gpu != staging->gpu)
        release_idle(staging);
    staging->limit = limit;
    staging->gpu = gpu;
}

void tl_staging_free(tl_staging *staging) {
    release_idle(staging);
    pthread_cond_destroy(&staging->returned);
    pthread_mutex_destroy(&staging->lock);
}

/* Small pinned buffers are rounded up, so that they serve later jobs too. */
static tl_status obtain(const tl_staging *staging, size_t size, tl_buffer **buffer,
                        tl_error *error) {
    const tl_resource_kind *kind = staging->gpu ? &pinned : &pageable;
    *buffer = (tl_buffer *)tl_context_take(staging->context, kind, staging->gpu, size);
    if (*buffer)
        return TL_OK;
    tl_status status =
        staging->gpu ? tl_buffer_create_pinned(
                           staging->gpu,
                           size < TL_HUGE_PAGE ? tl_round_up(size, WORTH_PINNING_TO_KEEP) : size,
                           buffer, error)
                     : tl_buffer_create(size, 4 * TL_KIB, buffer, error);
    if (status == TL_OK)
        (*buffer)->resource = (tl_resource){kind, staging->gpu, .capacity = (*buffer)->size};
    return status;
}

tl_status tl_staging_take(tl_staging *staging, size_t size, bool wait, tl_buffer **buffer,
                          tl_error *error) {
    pthread_mutex_lock(&staging->lock);
    while (wait && staging->lent == staging->limit)
        pthread_cond_wait(&staging->returned, &staging->lock);
    bool granted = staging->lent < staging->limit;
    staging->lent += granted;
    /* The buffer that came back last is the likeliest to be in a CPU's cache. */
    *buffer = granted ? (tl_buffer *)staging->idle : NULL;
    if (*buffer)
        staging->idle = staging->idle->next;
    pthread_mutex_unlock(&staging->lock);
    if (!granted || (*buffer && (*buffer)->size >= size))
        return TL_OK;
    tl_buffer_release(*buffer);
    tl_status status = obtain(staging, size, buffer, error);
    if (status != TL_OK)
        tl_staging_give_back(staging, NULL);
    return status;
}

void tl_staging_give_back(tl_staging *staging, tl_buffer *buffer) {
    pthread_mutex_lock(&staging->lock);
    if (buffer) {
        buffer->resource.next = staging->idle;
        staging->idle = &buffer->resource;
    }
    staging->lent--;
    pthread_cond_signal(&staging->returned);
    pthread_mutex_unlock(&staging->lock);
}
