#include "load/run/fd_cache.h"

#include "base/heap.h"

static size_t count_entries(const tl_fd_cache *fd_cache) {
    return fd_cache->entries ? fd_cache->partitions + TL_SPARE_FD_ENTRIES : 0;
}

bool tl_fd_cache_init(tl_fd_cache *fd_cache, size_t partitions) {
    *fd_cache = (tl_fd_cache){tl_allocate(partitions + TL_SPARE_FD_ENTRIES, sizeof(tl_fd_entry)),
                              partitions};
    for (size_t i = 0; i < count_entries(fd_cache); i++)
        fd_cache->entries[i] = (tl_fd_entry){.lock = PTHREAD_MUTEX_INITIALIZER};
    return fd_cache->entries != NULL;
}

static void close_handle(tl_fd_entry *entry) {
    if (entry->handle && entry->handle->source->ops->close_handle)
        entry->handle->source->ops->close_handle(entry->handle);
    entry->handle = NULL;
}

void tl_fd_cache_free(tl_fd_cache *fd_cache) {
    for (size_t i = 0; i < count_entries(fd_cache); i++) {
        close_handle(&fd_cache->entries[i]);
        pthread_mutex_destroy(&fd_cache->entries[i].lock);
    }
    free(fd_cache->entries);
}

tl_fd_entry *tl_fd_cache_reserve(tl_fd_cache *fd_cache, size_t partition, const tl_source *source) {
    tl_fd_entry *chosen = NULL;
    for (size_t i = 0; i < count_entries(fd_cache); i++) {
        tl_fd_entry *entry = &fd_cache->entries[i];
        bool is_free = entry->users == 0 && (i == partition || i >= fd_cache->partitions);
        if (entry->source == source || (!chosen && is_free))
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
