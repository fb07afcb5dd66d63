#include "load/run/fd_cache.h"

void tl_fd_cache_init(tl_fd_cache *fd_cache) {
    for (size_t i = 0; i < TL_FD_CACHE_SIZE; i++)
        fd_cache->entries[i] = (tl_fd_entry){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void close_handle(tl_fd_entry *entry) {
    if (entry->handle && entry->handle->source->ops->close_handle)
        entry->handle->source->ops->close_handle(entry->handle);
    entry->handle = NULL;
}

void tl_fd_cache_free(tl_fd_cache *fd_cache) {
    for (size_t i = 0; i < TL_FD_CACHE_SIZE; i++) {
        close_handle(&fd_cache->entries[i]);
        pthread_mutex_destroy(&fd_cache->entries[i].lock);
    }
}

tl_fd_entry *tl_fd_cache_reserve(tl_fd_cache *fd_cache, const tl_source *source) {
    tl_fd_entry *chosen = NULL;
    for (size_t i = 0; i < TL_FD_CACHE_SIZE; i++) {
        tl_fd_entry *entry = &fd_cache->entries[i];
        if (entry->source == source || (!chosen && entry->users == 0))
            chosen = entry;
    }
    if (chosen && chosen->users++ == 0)
        chosen->source = source;
    return chosen;
}

tl_status tl_fd_entry_open(tl_fd_entry *entry, const tl_strategy *strategy, tl_error *error) {
    tl_status status = TL_OK;
    pthread_mutex_lock(&entry->lock);
    if (!entry->handle || entry->handle->source != entry->source) {
        close_handle(entry);
        status = entry->source->ops->open_handle(entry->source, strategy, &entry->handle, error);
    }
    pthread_mutex_unlock(&entry->lock);
    return status;
}
