#include "store/store.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/text.h"
#include "store/storage.h"

#define LONGEST_KEY (64 * TL_KIB)
#define LONGEST_VALUE (16 * TL_MIB)

enum {
    MOST_ATTEMPTS = 8
};

/* One call's turn as the writer. */
typedef struct update {
    tl_store *store;
    const tl_entry *copied; /* The last entry that the storage handed over. */
    bool lacks_memory;
    tl_error error;
} update;

static void begin(update *update, tl_store *store) {
    pthread_mutex_lock(&store->lock);
    update->store = store;
    update->copied = NULL;
    update->lacks_memory = false;
    update->error.system_code = 0;
    update->error.message[0] = '\0';
}

static tl_status end(update *update, tl_status status, tl_error *error) {
    pthread_mutex_unlock(&update->store->lock);
    if (update->lacks_memory)
        return tl_fail_memory(error);
    if (status != TL_OK && update->error.message[0] == '\0')
        return TL_FAIL(error, status, "%s: the storage failed", tl_store_describe(update->store));
    update->error.status = status;
    return status == TL_OK ? TL_OK : tl_fail_as(error, &update->error);
}

static void copy_to_table(void *context, const tl_entry *entry) {
    update *update = context;
    update->copied = tl_table_put(&update->store->table, entry);
    update->lacks_memory |= !update->copied;
}

static tl_status check_entry(const tl_store *store, tl_bytes key, tl_bytes value, tl_error *error) {
    if (!store || (!key.data && key.size > 0) || (!value.data && value.size > 0))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the store, the key or the value is NULL");
    if (key.size > LONGEST_KEY || value.size > LONGEST_VALUE)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "a key may have 64 KiB and a value 16 MiB, not %zu and %zu bytes", key.size,
                       value.size);
    return TL_OK;
}

static tl_status check_store(const tl_store *store, tl_error *error) {
    return check_entry(store, (tl_bytes){0}, (tl_bytes){0}, error);
}

/* The record is made first, so that the table can follow whatever the storage has done. */
static tl_status write_through(update *update, const tl_entry *entry, bool replaces) {
    tl_store *store = update->store;
    tl_record *record = tl_table_prepare(&store->table, entry);
    if (!record)
        return tl_fail_memory(&update->error);
    tl_status status = (replaces ? store->storage.replace : store->storage.insert)(
        store->storage.context, store->space, entry, &update->error);
    if (status == TL_OK)
        update->copied = tl_table_publish(&store->table, record);
    else
        tl_table_discard(record);
    return status;
}

/* The entry in the way can be purged before it is fetched, and then the insert has a new chance. */
static tl_status insert_or_fetch(update *update, const tl_entry *entry, bool *is_new) {
    const tl_store *store = update->store;
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        tl_status status = write_through(update, entry, false);
        *is_new = status == TL_OK;
        if (status == TL_ERROR_CONFLICT)
            status = store->storage.get(store->storage.context, store->space, entry->key,
                                        copy_to_table, update, &update->error);
        if (status != TL_OK || update->copied || update->lacks_memory)
            return status;
    }
    return TL_FAIL(&update->error, TL_ERROR_IO,
                   "%s: the storage refuses a key that it does not have", tl_store_describe(store));
}

tl_status tl_store_offer(tl_store *store, const tl_entry *entry, const tl_entry **kept,
                         bool *is_new, tl_error *error) {
    *kept = NULL;
    *is_new = false;
    tl_status status = check_entry(store, entry->key, entry->value, error);
    if (status != TL_OK)
        return status;
    const tl_entry *held = tl_table_find(&store->table, entry->key);
    if (!held || (entry->origin == TL_ORIGIN_LOCAL && !tl_bytes_equal(held->value, entry->value))) {
        update update;
        begin(&update, store);
        status = end(&update, insert_or_fetch(&update, entry, is_new), error);
        if (status != TL_OK)
            return status;
        held = update.copied;
    }
    *kept = held;
    if (tl_bytes_equal(held->value, entry->value))
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_CONFLICT, "%s: the key \"%s\" has another value already",
                   tl_store_describe(store),
                   tl_show((tl_text){held->key.data, held->key.size}).text);
}

tl_status tl_store_insert(tl_store *store, tl_bytes key, tl_bytes value, const tl_entry **kept,
                          tl_error *error) {
    const tl_entry *unwanted = NULL;
    bool is_new = false;
    return tl_store_offer(store, &(tl_entry){key, value, TL_ORIGIN_LOCAL}, kept ? kept : &unwanted,
                          &is_new, error);
}

tl_status tl_store_replace(tl_store *store, tl_bytes key, tl_bytes value, tl_error *error) {
    tl_status status = check_entry(store, key, value, error);
    if (status != TL_OK)
        return status;
    update update;
    begin(&update, store);
    return end(&update, write_through(&update, &(tl_entry){key, value, TL_ORIGIN_LOCAL}, true),
               error);
}

tl_status tl_store_purge(tl_store *store, tl_error *error) {
    tl_status status = check_store(store, error);
    if (status != TL_OK)
        return status;
    update update;
    begin(&update, store);
    tl_table_mark(&store->table);
    status = store->storage.purge(store->storage.context, store->space, &update.error);
    if (status == TL_OK)
        tl_table_sweep(&store->table);
    return end(&update, status, error);
}

tl_status tl_store_purge_key(tl_store *store, tl_bytes key, tl_error *error) {
    tl_status status = check_entry(store, key, (tl_bytes){0}, error);
    if (status != TL_OK)
        return status;
    update update;
    begin(&update, store);
    status = store->storage.purge_key(store->storage.context, store->space, key, &update.error);
    if (status == TL_OK)
        tl_table_remove(&store->table, key);
    return end(&update, status, error);
}

tl_status tl_store_sync(tl_store *store, tl_error *error) {
    tl_status status = check_store(store, error);
    if (status != TL_OK)
        return status;
    update update;
    begin(&update, store);
    tl_table_mark(&store->table);
    status = store->storage.scan(store->storage.context, store->space, copy_to_table, &update,
                                 &update.error);
    if (status == TL_OK && !update.lacks_memory)
        tl_table_sweep(&store->table);
    return end(&update, status, error);
}

const tl_entry *tl_store_find(const tl_store *store, tl_bytes key) {
    return tl_table_find(&store->table, key);
}

void tl_store_visit(const tl_store *store, tl_entry_callback callback, void *context) {
    tl_table_visit(&store->table, callback, context);
}

const char *tl_store_describe(const tl_store *store) {
    return store->storage.describe(store->storage.context);
}

static tl_status attach(tl_store *store, const tl_storage *given, tl_error *error) {
    tl_storage *storage = &store->storage;
    tl_status status = given ? TL_OK : tl_sqlite_storage_open(NULL, &store->own_storage, error);
    if (status == TL_OK)
        status = tl_options_copy(storage, sizeof *storage, given ? given : store->own_storage,
                                 "tl_storage", error);
    if (status == TL_OK && !(storage->get && storage->insert && storage->replace && storage->scan &&
                             storage->purge && storage->purge_key && storage->describe))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a storage needs all of its functions");
    return status;
}

tl_status tl_store_open(const char *space, const tl_storage *storage, tl_store **result,
                        tl_error *error) {
    if (result)
        *result = NULL;
    if (!space || !result || space[0] == '\0' || strlen(space) >= sizeof(*result)->space ||
        !tl_is_utf8(tl_text_of(space)))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_store_open needs a namespace of 1 to 255 bytes of UTF-8, and an output");
    tl_store *store = tl_allocate(1, sizeof *store);
    if (!store)
        return tl_fail_memory(error);
    *store = (tl_store){.lock = PTHREAD_MUTEX_INITIALIZER};
    memcpy(store->space, space, strlen(space));
    tl_status status = attach(store, storage, error);
    if (status == TL_OK)
        status = tl_store_sync(store, error);
    if (status == TL_OK)
        *result = store;
    else
        tl_store_close(store);
    return status;
}

void tl_store_close(tl_store *store) {
    if (!store)
        return;
    tl_storage_close(store->own_storage);
    tl_table_free(&store->table);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

void tl_storage_close(tl_storage *storage) {
    if (storage)
        ((tl_own_storage *)storage)->close(storage);
}
