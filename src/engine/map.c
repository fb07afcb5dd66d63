/* Populates views of a file. What cannot be a view is read, not copied from the mapping, so a file
 * that shrinks during a load is an error here too, and not SIGBUS. */
#include <errno.h>

#include "base/arithmetic.h"
#include "base/system.h"
#include "engine/engine.h"

/* Before Linux 5.14, touching each page is the only way to populate part of a mapping. The byte
 * touched lies inside the view: the rest of its page may be a tensor that someone is writing. */
static void touch_pages(unsigned char *start, const unsigned char *end) {
    size_t page = tl_sys_page_size();
    for (unsigned char *at = start; at < end; at = tl_address_up(at + 1, page))
        (void)*(volatile unsigned char *)at;
}

static bool submit(tl_queue *queue, tl_read *read) {
    if (!read->is_view)
        return tl_threads_engine.submit(queue, read);
    unsigned char *start = read->vectors[0].iov_base;
    unsigned char *end = start + read->needed;
    unsigned char *first = tl_address_down(start, tl_sys_page_size());
    /* A fault that finds its page on the way starts no readahead of its own. */
    if (read->is_small)
        tl_sys_fadvise(read->descriptor, read->offset, read->needed, POSIX_FADV_WILLNEED);
    int result = tl_sys_madvise(first, (size_t)(end - first), MADV_POPULATE_READ);
    if (result == -EINVAL)
        touch_pages(start, end);
    else
        read->error = result == -EFAULT ? EIO : -result; /* EFAULT stands in for SIGBUS. */
    return true;
}

const tl_engine_ops tl_map_engine = {.submit = submit};
