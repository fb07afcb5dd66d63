/* A hash table from names to the positions of items that the caller keeps. */
#ifndef TL_BASE_NAMES_H
#define TL_BASE_NAMES_H

#include "base/text.h"

#define TL_NO_POSITION SIZE_MAX

uint64_t tl_text_hash(tl_text name, uint64_t seed);

/* Returns the name of the item at `position`. */
typedef tl_text (*tl_name_at)(const void *items, size_t position);

typedef struct tl_names {
    uint64_t *slots; /* Half of the hash above the position plus one; zero when empty. */
    size_t mask;
    uint64_t seed;
    tl_name_at name_at;
    const void *items;
} tl_names;

/* Makes room for positions below `capacity`. Returns false when memory runs out. */
bool tl_names_init(tl_names *names, size_t capacity, tl_name_at name_at, const void *items);
void tl_names_free(tl_names *names);

/* Enters the item at `position`, unless its name is taken. Returns who has the name now. */
size_t tl_names_add(tl_names *names, size_t position);

/* Removes the item that was entered last. */
void tl_names_drop_last(tl_names *names, size_t position);

/* Returns TL_NO_POSITION for an unknown name. */
size_t tl_names_find(const tl_names *names, tl_text name);

/* Indexes a whole array, as JSON readers treat the members of an object: of several
 * items with one name, the last takes the place of the first and `*count` shrinks. */
bool tl_names_init_last_wins(tl_names *names, void *items, size_t *count, size_t item_size,
                             tl_name_at name_at);

#endif
