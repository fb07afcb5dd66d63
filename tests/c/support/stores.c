#include "stores.h"

#include <sqlite3.h>

#include "store/table.h"

tl_bytes bytes(const char *string) {
    return (tl_bytes){string, strlen(string)};
}

bool has_value(const tl_entry *entry, const char *value) {
    return entry && value ? tl_bytes_equal(entry->value, bytes(value)) : !entry && !value;
}

tl_store *open_store(const char *space, const tl_storage *storage) {
    tl_store *store = NULL;
    assert_ok(tl_store_open(space, storage, &store, &error));
    return store;
}

tl_status insert(tl_store *store, const char *key, const char *value) {
    return tl_store_insert(store, bytes(key), bytes(value), NULL, &error);
}

bool holds(const tl_store *store, const char *key, const char *value) {
    return has_value(tl_store_find(store, bytes(key)), value);
}

static void count_entry(void *count, const tl_entry *entry) {
    (void)entry;
    ++*(size_t *)count;
}

size_t count_entries(const tl_store *store) {
    size_t count = 0;
    tl_store_visit(store, count_entry, &count);
    return count;
}

void run_sql(const char *sql) {
    sqlite3 *database = NULL;
    assert_int_equal(sqlite3_open(STORE_FILE, &database), SQLITE_OK);
    assert_int_equal(sqlite3_exec(database, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(database);
}
