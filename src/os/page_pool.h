/* Anonymous memory, and a pool of it that was freed but is still mapped. Using that again takes no
 * page faults, which cost more than filling the pages does. */
#ifndef TL_OS_PAGE_POOL_H
#define TL_OS_PAGE_POOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Maps whole pages, as huge ones where the kernel gives them. Returns NULL if it cannot. */
unsigned char *tl_map_pages(size_t size);

typedef struct tl_pages {
    unsigned char *data;
    size_t size;
} tl_pages;

/* It starts zeroed, and has no lock of its own. All sizes are whole pages. */
typedef struct tl_page_pool {
    tl_pages freed[64]; /* No two touch. */
    size_t count;
    uint64_t bytes;
    tl_pages fresh; /* The untouched rest of the latest mapping. */
} tl_page_pool;

/* Returns NULL when memory runs out. `*was_used` says whether the pages were freed ones. */
unsigned char *tl_page_pool_take(tl_page_pool *pool, size_t size, bool *was_used);
void tl_page_pool_give(tl_page_pool *pool, tl_pages pages);

/* Unmaps freed pages until `limit` bytes are left. With a limit of 0, it unmaps all that it has. */
void tl_page_pool_shrink(tl_page_pool *pool, uint64_t limit);

#endif
