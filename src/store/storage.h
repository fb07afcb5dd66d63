/* What the library's own storages have in common. */
#ifndef TL_STORE_STORAGE_H
#define TL_STORE_STORAGE_H

#include <stdbool.h>
#include <stdint.h>

#include <tensorlift/storage.h>

/* The first member of each, and so its context too. */
typedef struct tl_own_storage {
    tl_storage storage;
    void (*close)(void *context);
} tl_own_storage;

/* As tl_sqlite_storage_open(), with the milliseconds that a call may wait for a lock. */
tl_status tl_sqlite_storage_create(const char *folder, uint64_t timeout_ms, tl_storage **storage,
                                   tl_error *error);

/* For an SQLite storage: tries what a write needs, and changes nothing. */
tl_status tl_sqlite_storage_check(const tl_storage *storage, tl_error *error);

#endif
