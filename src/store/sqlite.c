/* The storage in SQLite: a statement for each call. */
#include <unistd.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "os/system.h"
#include "store/database.h"
#include "store/storage.h"

#define SELECT "SELECT key, value, origin FROM entries WHERE space = ?1"
#define DELETE "DELETE FROM entries WHERE space = ?1"
#define UPSERT                                                                                     \
    "INSERT INTO entries (space, key, value, origin) VALUES (?1, ?2, ?3, ?4)"                      \
    " ON CONFLICT (space, key) DO UPDATE SET value = ?3, origin = ?4"

enum {
    TIMEOUT_MS = 5000
};

typedef struct sqlite {
    tl_own_storage own;
    tl_database database;
    tl_shown description;
} sqlite;

static tl_status execute(sqlite *self, tl_statement *statement, tl_error *error) {
    return tl_database_run(&self->database, statement, error);
}

static tl_status get(void *context, const char *space, tl_bytes key, tl_entry_callback callback,
                     void *callback_context, tl_error *error) {
    tl_statement statement = {SELECT " AND key = ?2", space, .entry.key = key, .on_row = callback,
                              .context = callback_context};
    return execute(context, &statement, error);
}

static tl_status insert(void *context, const char *space, const tl_entry *entry, tl_error *error) {
    tl_statement statement = {UPSERT " WHERE origin != 0 AND ?4 = 0", space, .entry = *entry};
    tl_status status = execute(context, &statement, error);
    return status == TL_OK && !statement.changed ? TL_ERROR_CONFLICT : status;
}

static tl_status replace(void *context, const char *space, const tl_entry *entry, tl_error *error) {
    return execute(context, &(tl_statement){UPSERT, space, .entry = *entry}, error);
}

static tl_status scan(void *context, const char *space, tl_entry_callback callback,
                      void *callback_context, tl_error *error) {
    tl_statement statement = {SELECT, space, .on_row = callback, .context = callback_context};
    return execute(context, &statement, error);
}

static tl_status purge(void *context, const char *space, tl_error *error) {
    return execute(context, &(tl_statement){.sql = DELETE, .space = space}, error);
}

static tl_status purge_key(void *context, const char *space, tl_bytes key, tl_error *error) {
    return execute(context, &(tl_statement){DELETE " AND key = ?2", space, .entry.key = key},
                   error);
}

static const char *describe(void *context) {
    return ((const sqlite *)context)->description.text;
}

static void close_sqlite(void *context) {
    sqlite *self = context;
    tl_database_close(&self->database);
    free(self);
}

tl_status tl_sqlite_storage_create(const char *folder, uint64_t timeout_ms, tl_storage **storage,
                                   tl_error *error) {
    *storage = NULL;
    sqlite *self = tl_allocate(1, sizeof *self);
    if (!self)
        return tl_fail_memory(error);
    *self = (sqlite){
        .own = {{sizeof(tl_storage), self, get, insert, replace, scan, purge, purge_key, describe},
                close_sqlite}};
    tl_status status = tl_database_init(&self->database, folder, timeout_ms, error);
    if (status != TL_OK) {
        close_sqlite(self);
        return status;
    }
    self->description = tl_show_string(self->database.path.text);
    *storage = &self->own.storage;
    return TL_OK;
}

tl_status tl_sqlite_storage_open(const char *folder, tl_storage **storage, tl_error *error) {
    if (!storage)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_sqlite_storage_open needs an output");
    return tl_sqlite_storage_create(folder, TIMEOUT_MS, storage, error);
}

/* The write changes nothing, but needs the writers' lock. It would make a file that is missing. */
tl_status tl_sqlite_storage_check(const tl_storage *storage, tl_error *error) {
    sqlite *self = storage->context;
    tl_status status = tl_database_check_writable(&self->database, error);
    if (status != TL_OK || tl_sys_access(self->database.path.text, F_OK) != 0)
        return status;
    return execute(self, &(tl_statement){.sql = DELETE " AND 0", .space = ""}, error);
}
