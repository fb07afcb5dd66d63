#include "tune/tune_cache.h"

#include "store/storage.h"
#include "store/store.h"

enum {
    LOAD_TIMEOUT_MS = 10
};

tl_status tl_tune_cache_open(uint64_t timeout_ms, tl_store **store, tl_error *error) {
    *store = NULL;
    tl_storage *storage = NULL;
    tl_status status = tl_sqlite_storage_create(NULL, timeout_ms, &storage, error);
    if (status == TL_OK)
        status = tl_store_open(TL_TUNING_NAMESPACE, storage, store, error);
    if (status == TL_OK)
        (*store)->own_storage = storage;
    else
        tl_storage_close(storage);
    return status;
}

tl_status tl_tune_cache_check(const tl_store *store, tl_error *error) {
    return tl_sqlite_storage_check(store->own_storage, error);
}

static tl_bytes bytes_of(const char *string) {
    return (tl_bytes){string, strlen(string)};
}

tl_tune_cache_state tl_tune_cache_get(tl_store *store, const tl_key *key, tl_best_setting *best) {
    tl_store *own = NULL;
    if (!store && tl_tune_cache_open(LOAD_TIMEOUT_MS, &own, NULL) != TL_OK)
        return TL_TUNE_CACHE_UNUSABLE;
    const tl_entry *entry = tl_store_find(own ? own : store, bytes_of(key->text));
    tl_tune_cache_state state = !entry                                     ? TL_TUNE_CACHE_NONE
                                : tl_best_setting_read(entry->value, best) ? TL_TUNE_CACHE_FOUND
                                                                           : TL_TUNE_CACHE_UNSOUND;
    bool needs_writing = state != TL_TUNE_CACHE_FOUND || best->rate == 0;
    if (needs_writing && own && tl_tune_cache_check(own, NULL) != TL_OK)
        state = state == TL_TUNE_CACHE_FOUND ? TL_TUNE_CACHE_FIXED : TL_TUNE_CACHE_UNUSABLE;
    tl_store_close(own);
    return state;
}

bool tl_tune_cache_put(tl_store *store, const tl_key *key, const tl_best_setting *best,
                       bool replaces, tl_error *error) {
    tl_store *own = NULL;
    if (!store && tl_tune_cache_open(LOAD_TIMEOUT_MS, &own, error) != TL_OK)
        return false;
    store = own ? own : store;
    tl_best_setting_text value = tl_best_setting_write(best);
    tl_status status =
        replaces ? tl_store_replace(store, bytes_of(key->text), bytes_of(value.text), error)
                 : tl_store_insert(store, bytes_of(key->text), bytes_of(value.text), NULL, error);
    tl_store_close(own);
    return status == TL_OK;
}
