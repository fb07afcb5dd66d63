/* Populates views of a file. What cannot be a view is read, not copied from the mapping, so a file
 * that shrinks during a load is an error here too, and not SIGBUS, unless it happens in the
 * microseconds between finding a range cached and touching it. */
#include <errno.h>

#include "base/arithmetic.h"
#include "os/system.h"
#include "source/file/engines.h"
#include "source/source.h"

/* A fault maps this much around its page, of what is cached. */
#define FAULT_AROUND (64 * TL_KIB)
#define USUAL_READAHEAD (128 * TL_KIB)

/* The byte touched lies inside the view: the rest of its page may be a tensor that someone is
 * writing. */
static void touch(unsigned char *start, const unsigned char *end, size_t step) {
    for (unsigned char *at = start; at < end; at = tl_address_up(at + 1, step))
        (void)*(volatile unsigned char *)at;
}

/* A huge page can stay cached past the end of a file that was cut. */
static bool is_cached(const tl_read *read, size_t pages) {
    struct statx status;
    return tl_sys_cachestat(read->descriptor, read->offset, read->needed) == (ssize_t)pages &&
           tl_sys_stat(read->descriptor, "", AT_EMPTY_PATH, &status) == 0 &&
           status.stx_size >= read->offset + read->needed;
}

/* The kernel cuts each piece of advice down to the mount's readahead, which is seldom less. */
static void read_ahead(const tl_read *read) {
    for (size_t done = 0; done < read->needed; done += USUAL_READAHEAD)
        tl_sys_fadvise(read->descriptor, read->offset + done,
                       tl_min(read->needed - done, USUAL_READAHEAD), POSIX_FADV_WILLNEED);
}

/* Populating looks at every page after it has faulted them in, which for cached ones doubles the
 * time. Before Linux 5.14 there is no such call at all. */
static bool submit(tl_read *read) {
    if (!read->is_view)
        return tl_threads_engine.submit(read);
    size_t page = tl_sys_page_size();
    unsigned char *start = read->vectors[0].iov_base;
    unsigned char *end = start + read->needed;
    unsigned char *first = tl_address_down(start, page);
    if (is_cached(read, (size_t)(tl_address_up(end, page) - first) / page)) {
        touch(start, end, FAULT_AROUND);
        return true;
    }
    /* A small load should fetch no more than its range, and a fault that finds its page on the way
     * starts no readahead of its own. On a network mount, faults might each fetch a single page. */
    if (read->handle && read->handle->source->on_network)
        read_ahead(read);
    else if (read->strategy->threads == 0)
        tl_sys_fadvise(read->descriptor, read->offset, read->needed, POSIX_FADV_WILLNEED);
    int result = tl_sys_madvise(first, (size_t)(end - first), MADV_POPULATE_READ);
    if (result == -EINVAL)
        touch(start, end, page);
    else
        read->code = result == -EFAULT ? EIO : -result; /* EFAULT stands in for SIGBUS. */
    return true;
}

const tl_engine_ops tl_map_engine = {.submit = submit};
