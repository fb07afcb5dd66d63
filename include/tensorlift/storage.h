/* Storages: where the entries of stores are kept. */
#ifndef TENSORLIFT_STORAGE_H
#define TENSORLIFT_STORAGE_H

#include <stddef.h>

#include <tensorlift/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Borrowed bytes, at any alignment. `data` may be NULL if there are none. */
typedef struct tl_bytes {
    const void *data;
    size_t size;
} tl_bytes;

typedef enum tl_origin {
    TL_ORIGIN_LOCAL = 0,
    TL_ORIGIN_IMPORTED = 1,
} tl_origin;

/* It will not grow. */
typedef struct tl_entry {
    tl_bytes key;
    tl_bytes value;
    tl_origin origin;
} tl_entry;

typedef void (*tl_entry_callback)(void *context, const tl_entry *entry);

/* Fill one in for a storage of your own. Every function is needed. One store makes one call at a
 * time, and its `error` is never NULL. Entries are borrowed for the call, in both directions. */
typedef struct tl_storage {
    size_t struct_size;
    void *context;
    /* Hands over the key's entry, if it has one. A store asks only after a conflict. */
    tl_status (*get)(void *context, const char *space, tl_bytes key, tl_entry_callback callback,
                     void *callback_context, tl_error *error);
    /* In one atomic step: keeps the entry if its key has none, or if it is local and the one there
     * is imported. Otherwise it returns TL_ERROR_CONFLICT, and need not fill in the error. */
    tl_status (*insert)(void *context, const char *space, const tl_entry *entry, tl_error *error);
    tl_status (*replace)(void *context, const char *space, const tl_entry *entry, tl_error *error);
    tl_status (*scan)(void *context, const char *space, tl_entry_callback callback,
                      void *callback_context, tl_error *error);
    tl_status (*purge)(void *context, const char *space, tl_error *error);
    tl_status (*purge_key)(void *context, const char *space, tl_bytes key, tl_error *error);
    /* Returns printable text that says where the entries are, and lives as long as the storage. */
    const char *(*describe)(void *context);
} tl_storage;

/* Any number of stores and threads may share one of the library's storages, in the process that
 * opened it. A callback must not call the storage that runs it. */

/* An SQLite database in `folder`, which processes may share. NULL means $TENSORLIFT_CACHE, else
 * $XDG_CACHE_HOME/tensorlift, else ~/.cache/tensorlift. Nothing is created until the first write.
 * A call waits up to five seconds for another process's lock. */
tl_status tl_sqlite_storage_open(const char *folder, tl_storage **storage, tl_error *error);

/* Keeps its entries until it is closed. */
tl_status tl_memory_storage_open(tl_storage **storage, tl_error *error);

/* For the two above, after the stores that use them. */
void tl_storage_close(tl_storage *storage);

#ifdef __cplusplus
}
#endif

#endif
