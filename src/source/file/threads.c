/* Blocking reads. The depth of the queue is the number of threads that make them. */
#include "os/system.h"
#include "source/file/engines.h"
#include "source/file/resume.h"

static bool submit(tl_read *read) {
    ssize_t result = 0;
    do {
        const struct iovec *vectors = NULL;
        int count = tl_read_remainder(read, &vectors);
        result = tl_sys_read(read->descriptor, vectors, count, read->offset + read->done, 0);
    } while (!tl_read_advance(read, result));
    return true;
}

const tl_engine_ops tl_threads_engine = {.submit = submit};
