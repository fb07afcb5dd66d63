#include "tune/tune_cache.h"

#include "store/storage.h"
#include "store/store.h"

enum {
    LOAD_PATIENCE = 10
};

tl_status tl_memo_open(uint64_t patience, tl_store **store, tl_error *error) {
    *store = NULL;
    tl_storage *storage = NULL;
    tl_status status = tl_sqlite_storage_create(NULL, patience, &storage, error);
    if (status == TL_OK)
        status = tl_store_open(TL_TUNING_NAMESPACE, storage, store, error);
    if (status == TL_OK)
        (*store)->own_storage = storage;
    else
        tl_storage_close(storage);
    return status;
}

tl_status tl_memo_check(const tl_store *store, tl_error *error) {
    return tl_sqlite_storage_check(store->own_storage, error);
}

static tl_bytes bytes_of(const char *string) {
    return (tl_bytes){string, strlen(string)};
}

tl_memo tl_memo_recall(tl_store *store, const tl_key *key, tl_champion *champion) {
    tl_store *own = NULL;
    if (!store && tl_memo_open(LOAD_PATIENCE, &own, NULL) != TL_OK)
        return TL_MEMO_UNUSABLE;
    const tl_entry *entry = tl_store_find(own ? own : store, bytes_of(key->text));
    tl_memo memo = !entry                                     ? TL_MEMO_NONE
                   : tl_champion_read(entry->value, champion) ? TL_MEMO_FOUND
                                                              : TL_MEMO_UNSOUND;
    bool needs_writing = memo != TL_MEMO_FOUND || champion->rate == 0;
    if (needs_writing && own && tl_memo_check(own, NULL) != TL_OK)
        memo = memo == TL_MEMO_FOUND ? TL_MEMO_FIXED : TL_MEMO_UNUSABLE;
    tl_store_close(own);
    return memo;
}

bool tl_memo_keep(tl_store *store, const tl_key *key, const tl_champion *champion, bool replaces,
                  tl_error *error) {
    tl_store *own = NULL;
    if (!store && tl_memo_open(LOAD_PATIENCE, &own, error) != TL_OK)
        return false;
    store = own ? own : store;
    tl_champion_text value = tl_champion_write(champion);
    tl_status status =
        replaces ? tl_store_replace(store, bytes_of(key->text), bytes_of(value.text), error)
                 : tl_store_insert(store, bytes_of(key->text), bytes_of(value.text), NULL, error);
    tl_store_close(own);
    return status == TL_OK;
}
