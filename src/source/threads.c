/* Blocking reads. The depth of the queue is the number of threads that make them. */
#include "os/system.h"
#include "source/engine.h"

static bool submit(tl_queue *queue, tl_read *read) {
    (void)queue;
    ssize_t result = 0;
    do {
        const struct iovec *vectors = NULL;
        int count = tl_read_remainder(read, &vectors);
        result = tl_sys_read(read->descriptor, vectors, count, read->offset + read->done, 0);
    } while (!tl_read_advance(read, result));
    return true;
}

const tl_engine_ops tl_threads_engine = {.submit = submit};
