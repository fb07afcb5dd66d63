/* A hash table of entries for one writer and any number of readers, who take no lock.
 *
 * Readers leave no trace, so nothing that one may be looking at is ever freed or changed: a new
 * value is a new record, and growing makes a new array. The old ones go when the table does. */
#ifndef TL_STORE_TABLE_H
#define TL_STORE_TABLE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <tensorlift/storage.h>

typedef struct tl_record tl_record;
typedef struct tl_slots tl_slots;

/* It starts zeroed. */
typedef struct tl_table {
    _Atomic(tl_slots *) slots;
    tl_record *newest; /* Of all the records, which form a list. */
    size_t used;
    uint64_t generation;
} tl_table;

static inline bool tl_bytes_equal(tl_bytes a, tl_bytes b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

/* For any thread. */
const tl_entry *tl_table_find(const tl_table *table, tl_bytes key);
void tl_table_visit(const tl_table *table, tl_entry_callback callback, void *context);

/* The rest are the writer's. */

/* Makes the table's copy of an entry the key's, and returns it; or NULL when memory runs out. */
const tl_entry *tl_table_put(tl_table *table, const tl_entry *entry);

/* The same in two steps, of which only the first can fail. A record that is not published has to
 * be discarded. */
tl_record *tl_table_prepare(tl_table *table, const tl_entry *entry);
const tl_entry *tl_table_publish(tl_table *table, tl_record *record);
void tl_table_discard(tl_record *record);

void tl_table_remove(tl_table *table, tl_bytes key);

/* Sweeping removes the entries that were not put since the last mark. */
void tl_table_mark(tl_table *table);
void tl_table_sweep(tl_table *table);

void tl_table_free(tl_table *table);

#endif
