#include "load/run/fd_cache.h"

void tl_fd_cache_init(tl_fd_cache *fd_cache, tl_cache cache, bool is_sparse) {
    fd_cache->cache = cache;
    fd_cache->is_sparse = is_sparse;
    for (size_t i = 0; i < TL_FD_CACHE_SIZE; i++)
        fd_cache->entries[i] = (tl_fd_entry){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void vacate(tl_fd_entry *entry) {
    if (entry->opened)
        tl_source_close(&entry->source);
    entry->opened = NULL;
}

void tl_fd_cache_free(tl_fd_cache *fd_cache) {
    for (size_t i = 0; i < TL_FD_CACHE_SIZE; i++) {
        vacate(&fd_cache->entries[i]);
        pthread_mutex_destroy(&fd_cache->entries[i].lock);
    }
}

tl_fd_entry *tl_fd_cache_reserve(tl_fd_cache *fd_cache, const tl_shard *shard) {
    tl_fd_entry *chosen = NULL;
    for (tl_fd_entry *entry = fd_cache->entries; entry < fd_cache->entries + TL_FD_CACHE_SIZE;
         entry++) {
        if (entry->shard == shard || (!chosen && entry->users == 0))
            chosen = entry;
    }
    if (!chosen)
        return NULL;
    if (chosen->users++ == 0)
        chosen->shard = shard;
    return chosen;
}

tl_status tl_fd_cache_open(const tl_fd_cache *fd_cache, tl_fd_entry *entry, tl_error *error) {
    const tl_shard *shard = entry->shard;
    tl_status status = TL_OK;
    pthread_mutex_lock(&entry->lock);
    if (entry->opened != shard) {
        vacate(entry);
        tl_file file;
        status = tl_shard_open(shard, &file, error);
        if (status == TL_OK)
            status = tl_source_open(&entry->source, &file, shard->mount, fd_cache->cache,
                                    fd_cache->is_sparse, error);
        entry->opened = status == TL_OK ? shard : NULL;
    }
    if (status == TL_OK && fd_cache->uses_cufile)
        tl_source_register(&entry->source);
    pthread_mutex_unlock(&entry->lock);
    return status;
}
