/* The few shards that a load has open at a time, however many the model has. */
#ifndef TL_LOAD_RUN_FD_CACHE_H
#define TL_LOAD_RUN_FD_CACHE_H

#include <pthread.h>

#include "model/shard.h"
#include "source/source.h"

enum {
    TL_FD_CACHE_SIZE = 8
};

typedef struct tl_fd_entry {
    /* The pipeline's lock guards these two. */
    const tl_shard *shard;
    size_t users;
    /* Opening can take a round trip, so it has a lock of its own. */
    pthread_mutex_t lock;
    const tl_shard *opened;
    tl_source source;
} tl_fd_entry;

typedef struct tl_fd_cache {
    tl_cache cache;
    bool is_sparse;
    bool uses_cufile;
    tl_fd_entry entries[TL_FD_CACHE_SIZE];
} tl_fd_cache;

void tl_fd_cache_init(tl_fd_cache *fd_cache, tl_cache cache, bool is_sparse);
void tl_fd_cache_free(tl_fd_cache *fd_cache);

/* Adds a user to the shard's seat, or returns NULL if other shards have them all. */
tl_fd_entry *tl_fd_cache_reserve(tl_fd_cache *fd_cache, const tl_shard *shard);

/* Opens the source of a reserved seat, unless it is open. Call it without the pipeline's lock. */
tl_status tl_fd_cache_open(const tl_fd_cache *fd_cache, tl_fd_entry *entry, tl_error *error);

#endif
