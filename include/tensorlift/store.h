/* A store: byte keys and values that are read from memory and written through to a storage. The
 * tuner keeps its results in one, and a runtime may keep its own under another namespace. */
#ifndef TENSORLIFT_STORE_H
#define TENSORLIFT_STORE_H

#include <tensorlift/storage.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any number of threads may use a store, in the process that opened it. The entries that it hands
 * out never change and live until it is closed, so each replaced value keeps its memory till then.
 * A call whose storage fails leaves the store as it was. */
typedef struct tl_store tl_store;

/* Scans the namespace, once. `space` is up to 255 bytes of UTF-8. The storage's functions are
 * copied, and its context must outlive the store. NULL means SQLite in the default folder. */
tl_status tl_store_open(const char *space, const tl_storage *storage, tl_store **store,
                        tl_error *error);
void tl_store_close(tl_store *store);

/* Says where the entries are kept. It lives as long as the store. */
const char *tl_store_describe(const tl_store *store);

/* These two take no lock, make no system call and never reach the storage. Finding returns NULL
 * for an unknown key. Visiting goes in no particular order, and its callback may use the store. */
const tl_entry *tl_store_find(const tl_store *store, tl_bytes key);
void tl_store_visit(const tl_store *store, tl_entry_callback callback, void *context);

/* Adds a local entry, which displaces an imported one. The first writer wins: if any process has
 * stored another local value, the store adopts that and returns TL_ERROR_CONFLICT. Either way
 * `*kept` is the key's entry now; `kept` may be NULL. A value that is already held costs a lookup.
 *
 * A key may have 64 KiB, and a value 16 MiB. */
tl_status tl_store_insert(tl_store *store, tl_bytes key, tl_bytes value, const tl_entry **kept,
                          tl_error *error);

/* Stores a local entry, whatever the key had. */
tl_status tl_store_replace(tl_store *store, tl_bytes key, tl_bytes value, tl_error *error);

/* These remove the namespace's entries, or one if it is there. */
tl_status tl_store_purge(tl_store *store, tl_error *error);
tl_status tl_store_purge_key(tl_store *store, tl_bytes key, tl_error *error);

/* Scans again, for what other stores have added, replaced or purged. After a failure, some of
 * that may have been picked up. */
tl_status tl_store_sync(tl_store *store, tl_error *error);

/* What became of the entries in an export or an import. */
typedef struct tl_bundle_counts {
    size_t taken;
    size_t skipped; /* Their keys had entries already. */
    size_t failed;  /* They were malformed or past a limit, or the storage did not take them. */
} tl_bundle_counts;

/* Writes the entries to a bundle, which replaces the file at `path` atomically. A bundle may have
 * 256 MiB. In both calls `counts` may be NULL, and is filled after a failure too. */
tl_status tl_store_export(const tl_store *store, const char *path, tl_bundle_counts *counts,
                          tl_error *error);

/* Adds a bundle's entries as imported ones, which displace nothing. A file that is not a whole
 * bundle of this namespace adds none. If single entries fail, the others are still taken and the
 * first failure is returned. */
tl_status tl_store_import(tl_store *store, const char *path, tl_bundle_counts *counts,
                          tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
