/* bare_read FILE THREADS DEPTH MIB
 *
 * The ceiling for a cold load: reads a whole file into fresh huge pages with O_DIRECT, and does
 * nothing else. With a depth of 0 the threads use pread; otherwise each has an io_uring. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#ifdef TL_HAVE_LIBURING
#include <liburing.h>
#endif

#include "bench.h"

enum {
    MOST_THREADS = 256
};

typedef struct job {
    int file;
    size_t size;
    size_t request;
    unsigned depth;
    char *memory;
    atomic_size_t next;
    atomic_size_t done;
} job;

static void *read_blocking(void *argument) {
    job *job = argument;
    for (size_t at = 0; (at = atomic_fetch_add(&job->next, job->request)) < job->size;) {
        ssize_t size = pread(job->file, job->memory + at, job->request, (off_t)at);
        require(size > 0, "pread");
        job->done += (size_t)size;
    }
    return NULL;
}

static void *read_queued(void *argument) {
#ifdef TL_HAVE_LIBURING
    job *job = argument;
    struct io_uring ring;
    require(io_uring_queue_init(job->depth, &ring, 0) == 0, "io_uring_queue_init");
    for (unsigned in_flight = 0;; in_flight--) {
        for (size_t at = 0; in_flight < job->depth &&
                            (at = atomic_fetch_add(&job->next, job->request)) < job->size;
             in_flight++) {
            io_uring_prep_read(io_uring_get_sqe(&ring), job->file, job->memory + at,
                               (unsigned)job->request, at);
            require(io_uring_submit(&ring) == 1, "io_uring_submit");
        }
        if (in_flight == 0)
            break;
        struct io_uring_cqe *completion = NULL;
        require(io_uring_wait_cqe(&ring, &completion) == 0 && completion->res > 0, "a read");
        job->done += (size_t)completion->res;
        io_uring_cqe_seen(&ring, completion);
    }
    io_uring_queue_exit(&ring);
#else
    require(false, "built without liburing");
#endif
    return argument;
}

int main(int argc, char **argv) {
    require(argc == 5, "usage: bare_read FILE THREADS DEPTH MIB");
    size_t thread_count = strtoul(argv[2], NULL, 10);
    require(thread_count <= MOST_THREADS, "too many threads");
    double start = seconds_now();
    job job = {.file = open(argv[1], O_RDONLY | O_DIRECT),
               .depth = (unsigned)strtoul(argv[3], NULL, 10),
               .request = strtoul(argv[4], NULL, 10) << 20};
    require(job.file >= 0, "open with O_DIRECT");
    job.size = (size_t)lseek(job.file, 0, SEEK_END);
    job.memory = map_huge_pages(job.size + job.request);
    pthread_t threads[MOST_THREADS];
    for (size_t i = 0; i < thread_count; i++)
        require(!pthread_create(&threads[i], NULL, job.depth ? read_queued : read_blocking, &job),
                "pthread_create");
    for (size_t i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    require(job.done == job.size, "a read was short");
    printf("{\"seconds\": %.6f}\n", seconds_now() - start);
    return 0;
}
