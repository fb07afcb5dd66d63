/* What a store has, for bundles and the tuner. */
#ifndef TL_STORE_STORE_H
#define TL_STORE_STORE_H

#include <pthread.h>

#include <tensorlift/store.h>

#include "store/table.h"

struct tl_store {
    tl_table table;
    pthread_mutex_t lock; /* Its holder is the table's writer, and may call the storage. */
    tl_storage storage;
    tl_storage *own_storage; /* NULL, or one to close with the store. */
    char space[256];
};

/* As tl_store_insert(), for either origin. `*is_new` says whether the storage took the entry. */
tl_status tl_store_offer(tl_store *store, const tl_entry *entry, const tl_entry **kept,
                         bool *is_new, tl_error *error);

#endif
