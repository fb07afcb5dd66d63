/* io_uring, with one ring for each thread. A read into fresh memory faults its pages in while it
 * is submitted, so one ring would leave all that work to one core. */
#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "source/file/engines.h"
#include "source/file/resume.h"

#ifdef TL_HAVE_LIBURING

#include <liburing.h>
#include <time.h>

#include "base/heap.h"

typedef struct uring {
    struct io_uring ring;
    /* The errno of a submission that failed. Its entry is still in the ring and would go along
     * with the next one, long after its memory was given up, so there must be no next one. */
    int broken;
} uring;

static void pause_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static int flush(uring *queue) {
    int result = io_uring_submit(&queue->ring);
    for (int tries = 0; tries < 100 && (result == 0 || result == -EAGAIN || result == -EINTR);
         tries++) {
        pause_briefly();
        result = io_uring_submit(&queue->ring);
    }
    if (result <= 0)
        queue->broken = result < 0 ? -result : EAGAIN;
    return -queue->broken;
}

/* Returns false if nothing has completed and `wait` is off. */
static bool take_completion(uring *queue, bool wait, struct io_uring_cqe *completion) {
    struct io_uring_cqe *entry = NULL;
    while (io_uring_peek_cqe(&queue->ring, &entry) != 0) {
        if (!wait)
            return false;
        /* The kernel still writes to our memory, so a wait that fails has to become a poll. */
        if (io_uring_wait_cqe(&queue->ring, &entry) != 0)
            pause_briefly();
    }
    *completion = *entry;
    io_uring_cqe_seen(&queue->ring, entry);
    return true;
}

static void close_queue(void *state) {
    uring *queue = state;
    io_uring_queue_exit(&queue->ring);
    free(queue);
}

/* A sandbox may let a ring be made and then refuse to run it. */
static int try_out(uring *queue) {
    io_uring_prep_nop(io_uring_get_sqe(&queue->ring));
    int result = flush(queue);
    struct io_uring_cqe completion = {.res = result};
    if (result == 0)
        take_completion(queue, true, &completion);
    return completion.res;
}

static int open_queue(size_t depth, void **opened) {
    uring *queue = tl_allocate_zeroed(1, sizeof *queue);
    if (!queue)
        return -ENOMEM;
    int result = io_uring_queue_init((unsigned)depth, &queue->ring, 0);
    if (result < 0) {
        free(queue);
        return result;
    }
    result = try_out(queue);
    if (result < 0)
        close_queue(queue);
    else
        *opened = queue;
    return result;
}

/* Each read goes to the device at once, so that it runs while the next one's pages fault in. */
static bool submit(tl_read *read) {
    uring *queue = read->queue->state;
    if (!queue->broken) {
        const struct iovec *vectors = NULL;
        int count = tl_read_remainder(read, &vectors);
        struct io_uring_sqe *entry = io_uring_get_sqe(&queue->ring);
        io_uring_prep_readv(entry, read->descriptor, vectors, (unsigned)count,
                            read->offset + read->done);
        io_uring_sqe_set_data(entry, read);
        flush(queue);
    }
    read->code = queue->broken;
    return queue->broken != 0;
}

static tl_read *reap(void *queue, bool wait) {
    for (struct io_uring_cqe completion; take_completion(queue, wait, &completion);) {
        tl_read *read = io_uring_cqe_get_data(&completion);
        if (completion.res == -EAGAIN) /* The file system will not do it without blocking. */
            tl_threads_engine.submit(read);
        else if (!tl_read_advance(read, completion.res) && !submit(read))
            continue;
        return read;
    }
    return NULL;
}

static bool may_keep(const void *queue) {
    return !((const uring *)queue)->broken;
}

const tl_engine_ops tl_uring_engine = {submit, open_queue, reap, close_queue, may_keep};

#else

static int open_queue(size_t depth, void **opened) {
    (void)depth;
    *opened = NULL;
    return -ENOPKG;
}

const tl_engine_ops tl_uring_engine = {.open = open_queue};

#endif

const char *tl_uring_refusal(int result) {
    switch (-result) {
    case ENOPKG:
        return "this build has no liburing; install liburing-dev and build again";
    case EPERM:
        return "a seccomp profile or the kernel.io_uring_disabled setting forbids it";
    case ENOSYS:
        return "the kernel or the sandbox does not have it";
    default:
        return strerror(-result);
    }
}

int tl_try_uring(tl_context *context) {
    tl_queue queue = {.context = context};
    int result = tl_queue_open(&queue, &tl_uring_engine, 1);
    tl_queue_close(&queue);
    return result;
}

tl_status tl_fail_uring(tl_error *error, const char *path, int result) {
    return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "%s: cannot use io_uring: %s",
                   tl_show_string(path).text, tl_uring_refusal(result));
}
