/* The storage in memory: a table for each namespace. */
#include <pthread.h>

#include "base/error.h"
#include "base/heap.h"
#include "store/storage.h"
#include "store/table.h"

typedef struct space_table {
    struct space_table *next;
    tl_table table;
    char space[];
} space_table;

typedef struct memory {
    tl_own_storage own;
    pthread_mutex_t lock;
    space_table *tables;
} memory;

/* Returns the namespace's table with the lock held, or NULL without it. */
static tl_table *lock_table(memory *memory, const char *space) {
    pthread_mutex_lock(&memory->lock);
    space_table **link = &memory->tables;
    while (*link && strcmp((*link)->space, space) != 0)
        link = &(*link)->next;
    if (!*link && (*link = tl_allocate_zeroed(sizeof **link + strlen(space) + 1, 1)))
        memcpy((*link)->space, space, strlen(space));
    if (*link)
        return &(*link)->table;
    pthread_mutex_unlock(&memory->lock);
    return NULL;
}

static tl_status unlock(memory *memory, tl_status status) {
    pthread_mutex_unlock(&memory->lock);
    return status;
}

static tl_status get(void *context, const char *space, tl_bytes key, tl_entry_callback callback,
                     void *callback_context, tl_error *error) {
    const tl_table *table = lock_table(context, space);
    if (!table)
        return tl_fail_memory(error);
    const tl_entry *entry = tl_table_find(table, key);
    if (entry)
        callback(callback_context, entry);
    return unlock(context, TL_OK);
}

static tl_status put(memory *memory, const char *space, const tl_entry *entry, bool replaces,
                     tl_error *error) {
    tl_table *table = lock_table(memory, space);
    if (!table)
        return tl_fail_memory(error);
    const tl_entry *held = replaces ? NULL : tl_table_find(table, entry->key);
    if (held && !(held->origin == TL_ORIGIN_IMPORTED && entry->origin == TL_ORIGIN_LOCAL))
        return unlock(memory, TL_ERROR_CONFLICT);
    return unlock(memory, tl_table_put(table, entry) ? TL_OK : tl_fail_memory(error));
}

static tl_status insert(void *context, const char *space, const tl_entry *entry, tl_error *error) {
    return put(context, space, entry, false, error);
}

static tl_status replace(void *context, const char *space, const tl_entry *entry, tl_error *error) {
    return put(context, space, entry, true, error);
}

static tl_status scan(void *context, const char *space, tl_entry_callback callback,
                      void *callback_context, tl_error *error) {
    const tl_table *table = lock_table(context, space);
    if (!table)
        return tl_fail_memory(error);
    tl_table_visit(table, callback, callback_context);
    return unlock(context, TL_OK);
}

static tl_status purge(void *context, const char *space, tl_error *error) {
    tl_table *table = lock_table(context, space);
    if (!table)
        return tl_fail_memory(error);
    tl_table_free(table);
    *table = (tl_table){.used = 0};
    return unlock(context, TL_OK);
}

static tl_status purge_key(void *context, const char *space, tl_bytes key, tl_error *error) {
    tl_table *table = lock_table(context, space);
    if (!table)
        return tl_fail_memory(error);
    tl_table_remove(table, key);
    return unlock(context, TL_OK);
}

static const char *describe(void *context) {
    (void)context;
    return "memory";
}

static void close_memory(void *context) {
    memory *memory = context;
    for (space_table *space = memory->tables, *next = NULL; space; space = next) {
        next = space->next;
        tl_table_free(&space->table);
        free(space);
    }
    pthread_mutex_destroy(&memory->lock);
    free(memory);
}

tl_status tl_memory_storage_open(tl_storage **storage, tl_error *error) {
    if (!storage)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_memory_storage_open needs an output");
    *storage = NULL;
    memory *self = tl_allocate(1, sizeof *self);
    if (!self)
        return tl_fail_memory(error);
    *self = (memory){
        .own = {{sizeof(tl_storage), self, get, insert, replace, scan, purge, purge_key, describe},
                close_memory},
        .lock = PTHREAD_MUTEX_INITIALIZER};
    *storage = &self->own.storage;
    return TL_OK;
}
