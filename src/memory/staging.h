/* A bounded pool of buffers for bytes that cannot be read straight to where they belong. */
#ifndef TL_MEMORY_STAGING_H
#define TL_MEMORY_STAGING_H

#include <pthread.h>

#include "memory/buffer.h"

/* A third of the 96 MiB that a load may use beyond its tensors, unless many CPUs are casting. */
#define TL_STAGING_BYTES (32 * (size_t)1024 * 1024)

/* Any number of threads may use it. Buffers are allocated when first needed. */
typedef struct tl_staging {
    pthread_mutex_t lock;
    pthread_cond_t returned;
    tl_context *context; /* It may be NULL, and otherwise outlives this. */
    const tl_gpu *gpu;   /* If set, the buffers are pinned. */
    size_t limit;
    size_t lent;
    tl_resource *idle;
} tl_staging;

/* It starts with the usual number of bytes. */
void tl_staging_init(tl_staging *staging, tl_context *context, size_t buffer_size);
void tl_staging_free(tl_staging *staging);

/* What one job is going to need. */
typedef struct tl_staging_need {
    size_t buffer_size;
    size_t bytes;        /* Of all buffers, unless they are pinned. */
    size_t busy_threads; /* So many get a buffer each, however many bytes those are. */
    const tl_gpu *gpu;   /* The one that the bytes go to or come from, or NULL. */
    uint64_t total;      /* The bytes of the whole job. */
} tl_staging_need;

/* While no buffer is lent. */
void tl_staging_fit(tl_staging *staging, tl_staging_need need);

/* Lends a buffer of at least `size` bytes. When all are lent, it waits, or without `wait` succeeds
 * with NULL. A thread that holds a buffer must not wait. */
tl_status tl_staging_take(tl_staging *staging, size_t size, bool wait, tl_buffer **buffer,
                          tl_error *error);
void tl_staging_give_back(tl_staging *staging, tl_buffer *buffer);

#endif
