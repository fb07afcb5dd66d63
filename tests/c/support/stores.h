/* Stores whose keys and values are C strings. */
#ifndef TESTS_STORES_H
#define TESTS_STORES_H

#include "fixture.h"

#define STORE_FILE ".cache/store.sqlite"

tl_bytes bytes(const char *string);
bool has_value(const tl_entry *entry, const char *value);

/* A NULL storage is the default one, in the scratch folder. */
tl_store *open_store(const char *space, const tl_storage *storage);
tl_status insert(tl_store *store, const char *key, const char *value);

/* A NULL value stands for no entry. */
bool holds(const tl_store *store, const char *key, const char *value);
size_t count_entries(const tl_store *store);

/* Runs SQL on the default storage's file, as another program would. */
void run_sql(const char *sql);

#endif
