/* The mappings of one file that a reader's views lie in.
 *
 * A mapping for each view would run into the kernel's limit on their number, and two views of the
 * same bytes in one mapping would see each other's writes. So views share a mapping of the whole
 * file until one overlaps an earlier one, which starts a new mapping. Past a limit on those, views
 * overlap in one mapping, as they always do in safetensors. */
#ifndef TL_LOAD_PLAN_VIEWS_H
#define TL_LOAD_PLAN_VIEWS_H

#include <pthread.h>

#include "base/ranges.h"
#include "memory/lease.h"
#include "source/source.h"

typedef struct tl_views {
    const tl_source *source;
    pid_t process;
    pthread_mutex_t lock; /* Guards all below. */
    tl_buffer *mapping;
    tl_ranges used;
    size_t used_count;
} tl_views;

/* Free them after a failure too. */
tl_status tl_views_init(tl_views *views, const tl_source *source, tl_error *error);
void tl_views_free(tl_views *views);

/* Leases a range of the file, which starts at that offset in the lease's buffer. Any thread may
 * call it, and so may a forked child. */
tl_status tl_views_lease(tl_views *views, uint64_t offset, size_t size, tl_lease *lease,
                         tl_error *error);

#endif
