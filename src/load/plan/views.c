#include "load/plan/views.h"

#include <errno.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "os/system.h"

/* Linux allows a process 65,530 mappings, and 128 TiB of addresses. */
#define MOST_MAPPED_BYTES (TL_GIB * 16 * 1024)

enum {
    MOST_MAPPINGS = 8192,
    MOST_RANGES = 1 << 16, /* A mapping that no view needs is then dropped, with its ranges. */
};

/* Of all readers. */
static atomic_size_t living_mappings;

static void forget_mapping(void *nothing) {
    (void)nothing;
    living_mappings--;
}

static tl_status map(const tl_source *source, tl_buffer **mapping, tl_error *error) {
    tl_status status = tl_source_map(source, 0, source->size, true, mapping, error);
    if (status == TL_OK) {
        (*mapping)->is_common = true;
        (*mapping)->release = forget_mapping;
        living_mappings++;
    }
    return status;
}

tl_status tl_views_init(tl_views *views, const tl_source *source, tl_error *error) {
    *views = (tl_views){source, tl_sys_process(), .lock = PTHREAD_MUTEX_INITIALIZER};
    return map(source, &views->mapping, error);
}

void tl_views_free(tl_views *views) {
    tl_buffer_release(views->mapping);
    tl_ranges_clear(&views->used);
    pthread_mutex_destroy(&views->lock);
}

static tl_status renew(tl_views *views, tl_error *error) {
    tl_buffer *mapping = NULL;
    tl_status status = map(views->source, &mapping, error);
    if (status != TL_OK)
        return status;
    tl_buffer_release(views->mapping);
    tl_ranges_clear(&views->used);
    views->mapping = mapping;
    views->used_count = 0;
    return TL_OK;
}

/* The lock is held. */
static tl_status reserve(tl_views *views, uint64_t begin, uint64_t end, tl_error *error) {
    bool is_idle = views->mapping->references == 1;
    if (!(is_idle && views->used_count >= MOST_RANGES) && views->mapping->is_common &&
        tl_ranges_add(&views->used, begin, end) == 0) {
        views->used_count++;
        return TL_OK;
    }
    if (!is_idle &&
        living_mappings >= tl_min(MOST_MAPPINGS, MOST_MAPPED_BYTES / views->mapping->size)) {
        views->mapping->is_common = false; /* No view may give back pages that another has. */
        return TL_OK;
    }
    tl_status status = renew(views, error);
    if (status == TL_OK && tl_ranges_add(&views->used, begin, end) < 0)
        status = tl_fail_system(error, ENOMEM, views->source->path, "map the file");
    return status;
}

tl_status tl_views_lease(tl_views *views, uint64_t offset, size_t size, tl_lease *lease,
                         tl_error *error) {
    /* In a forked child, the lock's holder may be a thread that is not there. */
    if ((views->process == tl_sys_process() ? pthread_mutex_lock
                                            : pthread_mutex_trylock)(&views->lock) != 0) {
        tl_buffer *own = NULL;
        tl_status status = map(views->source, &own, error);
        *lease = (tl_lease){.buffer = own};
        return status;
    }
    tl_status status = reserve(views, offset, offset + size, error);
    if (status == TL_OK)
        *lease = tl_lease_take(views->mapping, offset, size);
    pthread_mutex_unlock(&views->lock);
    return status;
}
