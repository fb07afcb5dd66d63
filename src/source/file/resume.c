#include "source/file/resume.h"

#include <errno.h>

#include "base/arithmetic.h"
#include "os/system.h"

int tl_read_remainder(tl_read *read, const struct iovec **vectors) {
    int first = 0;
    size_t skipped = read->done;
    while (skipped >= read->vectors[first].iov_len)
        skipped -= read->vectors[first++].iov_len;
    *vectors = &read->vectors[first];
    if (skipped == 0)
        return read->vector_count - first;
    /* The caller still needs its vectors as they are, so a broken one is finished on its own. */
    read->partial =
        (struct iovec){(char *)(*vectors)->iov_base + skipped, (*vectors)->iov_len - skipped};
    *vectors = &read->partial;
    return 1;
}

bool tl_read_advance(tl_read *read, ssize_t result) {
    read->interruptions = result == -EINTR ? read->interruptions + 1 : 0;
    if (result == -EINTR && read->interruptions < TL_MOST_INTERRUPTIONS)
        return false;
    if (result < 0) {
        read->code = (int)-result;
        return true;
    }
    if (read->done + (size_t)result >= read->needed)
        return true;
    /* A direct read can only resume at the start of a block. */
    size_t progress = tl_round_down((size_t)result, read->block);
    read->done += progress;
    if (progress == 0)
        read->code = ENODATA;
    return progress == 0;
}
