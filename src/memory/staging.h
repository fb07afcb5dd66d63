/* A bounded pool of buffers for bytes that cannot be read straight to where they belong. */
#ifndef TL_MEMORY_STAGING_H
#define TL_MEMORY_STAGING_H

#include <pthread.h>

#include "memory/buffer.h"

enum {
    TL_STAGING_MOST_BUFFERS = 128
};

/* A third of the 96 MiB that a load may use beyond its tensors. */
#define TL_STAGING_BYTES (32 * (size_t)1024 * 1024)

/* Pinning pays only for buffers that are used again and again: for work of this size. */
#define TL_WORTH_PINNING (64 * (size_t)1024 * 1024)

/* Any number of threads may use it. Buffers are allocated when first needed. */
typedef struct tl_staging {
    pthread_mutex_t lock;
    pthread_cond_t returned;
    const tl_gpu *gpu; /* If set, new buffers are pinned, and there may be more of them. */
    size_t bytes;      /* Of all buffers, unless they are pinned. 0: the usual amount. */
    size_t limit;
    size_t lent;
    size_t idle_count;
    tl_buffer *idle[TL_STAGING_MOST_BUFFERS];
} tl_staging;

void tl_staging_init(tl_staging *staging, size_t usual_size);
void tl_staging_free(tl_staging *staging);

/* Changes the usual size, while no buffer is lent. */
void tl_staging_fit(tl_staging *staging, size_t usual_size);

/* Lends a buffer of at least `size` bytes. When all are lent, it waits, or without `wait` succeeds
 * with NULL. A thread that holds a buffer must not wait. */
tl_status tl_staging_take(tl_staging *staging, size_t size, bool wait, tl_buffer **buffer,
                          tl_error *error);
void tl_staging_give_back(tl_staging *staging, tl_buffer *buffer);

#endif
