#include "os/page_pool.h"

#include "base/heap.h"
#include "os/system.h"

/* Neighbours are cut from one mapping, so that they share huge pages, and so that many thousands of
 * them stay far from the kernel's limit on mappings. */
#define MAPPING_SIZE (64 * TL_MIB)

/* A huge page needs an aligned address, so a large mapping is made too long and then trimmed. */
unsigned char *tl_map_pages(size_t size) {
    size_t slack = size >= TL_HUGE_PAGE ? TL_HUGE_PAGE : 0;
    unsigned char *mapping = NULL;
    if (tl_sys_mmap(size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0,
                    &mapping) < 0)
        return NULL;
    if (slack == 0)
        return mapping;
    unsigned char *data = tl_address_up(mapping, TL_HUGE_PAGE);
    size_t before = (size_t)(data - mapping);
    if (before > 0)
        tl_sys_munmap(mapping, before);
    tl_sys_munmap(data + size, slack - before);
    tl_sys_madvise(data, size, MADV_HUGEPAGE);
    return data;
}

static unsigned char *cut(tl_pages *pages, size_t size) {
    unsigned char *data = pages->data;
    *pages = (tl_pages){data + size, pages->size - size};
    return data;
}

static void unmap(tl_pages *pages) {
    if (pages->size > 0)
        tl_sys_munmap(pages->data, pages->size);
    *pages = (tl_pages){0};
}

/* Returns NULL if none has this size. */
static tl_pages *find_smallest(tl_page_pool *pool, size_t size) {
    tl_pages *smallest = NULL;
    for (tl_pages *pages = pool->freed; pages < pool->freed + pool->count; pages++) {
        if (pages->size >= size && (!smallest || pages->size < smallest->size))
            smallest = pages;
    }
    return smallest;
}

static unsigned char *take_from(tl_page_pool *pool, tl_pages *freed, size_t size) {
    unsigned char *data = cut(freed, size);
    pool->bytes -= size;
    if (freed->size == 0)
        *freed = pool->freed[--pool->count];
    return data;
}

unsigned char *tl_page_pool_take(tl_page_pool *pool, size_t size, bool *was_used) {
    tl_pages *freed = find_smallest(pool, size);
    *was_used = freed != NULL;
    if (freed)
        return take_from(pool, freed, size);
    if (size > MAPPING_SIZE)
        return tl_map_pages(size);
    if (size > pool->fresh.size) {
        unmap(&pool->fresh);
        unsigned char *data = tl_map_pages(MAPPING_SIZE);
        if (!data)
            return tl_map_pages(size);
        pool->fresh = (tl_pages){data, MAPPING_SIZE};
    }
    return cut(&pool->fresh, size);
}

static void unmap_smallest(tl_page_pool *pool, uint64_t most) {
    tl_pages *smallest = find_smallest(pool, 0);
    size_t size = tl_min(smallest->size, most);
    tl_sys_munmap(take_from(pool, smallest, size), size);
}

void tl_page_pool_give(tl_page_pool *pool, tl_pages pages) {
    pool->bytes += pages.size;
    for (size_t i = pool->count; i-- > 0;) {
        tl_pages other = pool->freed[i];
        bool is_before = other.data + other.size == pages.data;
        if (!is_before && pages.data + pages.size != other.data)
            continue;
        pages = (tl_pages){is_before ? other.data : pages.data, pages.size + other.size};
        pool->freed[i] = pool->freed[--pool->count];
    }
    if (pool->count == TL_COUNT_OF(pool->freed))
        unmap_smallest(pool, UINT64_MAX);
    pool->freed[pool->count++] = pages;
}

void tl_page_pool_shrink(tl_page_pool *pool, uint64_t limit) {
    while (pool->count > 0 && pool->bytes > limit)
        unmap_smallest(pool, tl_round_up(pool->bytes - limit, tl_sys_page_size()));
    if (limit == 0)
        unmap(&pool->fresh);
}
