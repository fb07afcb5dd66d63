/* A load's two errands to the store. Where `store` is NULL, each opens the default one for as long
 * as it takes, and gives up within milliseconds if that is locked. */
#ifndef TL_TUNE_TUNE_CACHE_H
#define TL_TUNE_TUNE_CACHE_H

#include "tune/key.h"
#include "tune/setting.h"

typedef enum tl_tune_cache_state {
    TL_TUNE_CACHE_FOUND,
    TL_TUNE_CACHE_FIXED, /* The entry asks to be measured again, but the store could not take that.
                          */
    TL_TUNE_CACHE_NONE,
    TL_TUNE_CACHE_UNSOUND,  /* There is an entry, but it is malformed or out of range. */
    TL_TUNE_CACHE_UNUSABLE, /* The store is, or it has no entry and could not take one. */
} tl_tune_cache_state;

tl_tune_cache_state tl_tune_cache_get(tl_store *store, const tl_key *key, tl_best_setting *best);

/* Returns whether the store has this best now. Unless it `replaces`, an earlier one stays. */
bool tl_tune_cache_put(tl_store *store, const tl_key *key, const tl_best_setting *best,
                       bool replaces, tl_error *error);

/* Opens the tunings in the default storage, with so many milliseconds of patience for each call. */
tl_status tl_tune_cache_open(uint64_t timeout_ms, tl_store **store, tl_error *error);

/* For such a store: says why a write would fail, as far as that shows without making one. */
tl_status tl_tune_cache_check(const tl_store *store, tl_error *error);

#endif
