/* The few sources that a load has open at a time, however many the model has. */
#ifndef TL_LOAD_RUN_FD_CACHE_H
#define TL_LOAD_RUN_FD_CACHE_H

#include <pthread.h>

#include "source/source.h"

enum {
    TL_SPARE_FD_ENTRIES = 7
};

typedef struct tl_fd_entry {
    /* The scheduler's lock guards these two. */
    const tl_source *source;
    size_t users;
    /* Opening can take a round trip, so it has a lock of its own. */
    pthread_mutex_t lock;
    tl_handle *handle; /* Until the entry is opened, it may be NULL or that of an earlier source. */
} tl_fd_entry;

/* Each partition has an entry that no other takes, so that they do not close each other's files.
 * The spare ones follow those. */
typedef struct tl_fd_cache {
    tl_fd_entry *entries;
    size_t partitions;
} tl_fd_cache;

/* Returns false when memory runs out. Free it then too. */
bool tl_fd_cache_init(tl_fd_cache *fd_cache, size_t partitions);
void tl_fd_cache_free(tl_fd_cache *fd_cache);

/* Adds a user to the source's entry, or returns NULL if other sources have them all. */
tl_fd_entry *tl_fd_cache_reserve(tl_fd_cache *fd_cache, size_t partition, const tl_source *source);

/* Gives a reserved entry its handle, unless it has it. Call it without the scheduler's lock. */
tl_status tl_fd_entry_open(tl_fd_entry *entry, const tl_strategy *strategy, tl_error *error);

#endif
