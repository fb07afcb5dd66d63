/* A worker keeps several jobs going, each one a chunk on its way from claimed, to read, to
 * delivered, to retired. It only ever waits for other workers when it has no read or write in
 * flight, so whatever it holds always comes back. */
#include "load/run/worker.h"

#include "base/error.h"
#include "base/heap.h"
#include "load/run/deliver.h"
#include "load/run/scatter.h"

#define SMALL_STAGING_ALIGNMENT (4 * TL_KIB)

enum {
    /* Jobs beyond the depth, so that a worker reads on while its writes are in flight. */
    WRITING_JOBS = 2
};

typedef struct job {
    tl_read read; /* First, so that a reaped read is its job. */
    struct job *next;
    tl_claim claim;
    tl_writes writes;
    tl_buffer *staging;  /* Borrowed when the small one below is not enough. */
    struct iovec room;   /* The part of it that is for packing. */
    bool fills_resident; /* It is part of a large load into memory that the caller has used. */
    struct iovec vectors[TL_MOST_VECTORS];
    unsigned char small_staging[TL_SMALL_STAGING + SMALL_STAGING_ALIGNMENT];
} job;

typedef struct worker {
    tl_worker_setup setup;
    const tl_node *node;
    tl_queue queue;
    job *idle;
    job *ready;     /* Claimed, and not yet submitted. */
    size_t reading; /* So many are in the queue. */
    job *writing;   /* Their writes are in flight. The oldest is first. */
    tl_error error;
} worker;

static void push(job **list, job *job) {
    job->next = *list;
    *list = job;
}

static job *pop(job **list) {
    job *job = *list;
    *list = job->next;
    return job;
}

static bool may_wait(const worker *worker) {
    return worker->reading == 0 && !worker->writing;
}

static tl_destination *destination_of(const job *job) {
    return job->claim.chunk.tensors[0]->destination;
}

static void return_staging(job *job) {
    if (job->staging)
        tl_staging_give_back(&destination_of(job)->staging, job->staging);
    job->staging = NULL;
}

/* Whether the job's read counts against a limit on those from the storage. */
static bool is_limited(const job *job) {
    return job->read.strategy->limits_reads && !job->read.is_cached;
}

/* Unless the status is TL_OK, the worker's error describes it. */
static void retire(worker *worker, job *job, tl_status status) {
    return_staging(job);
    tl_scheduler_retire(worker->setup.scheduler, &job->claim, &job->read.stats,
                        status == TL_OK ? NULL : &worker->error);
    push(&worker->idle, job);
}

static void end_delivery(worker *worker, job *job, tl_status status) {
    if (status != TL_OK)
        tl_error_prefix_path(&worker->error, job->claim.entry->source->path);
    retire(worker, job, status);
}

static void finish_oldest_writes(worker *worker) {
    job *job = pop(&worker->writing);
    end_delivery(worker, job, job->writes.destination->ops->finish(&job->writes, &worker->error));
}

static void deliver(worker *worker, job *job) {
    const tl_chunk *chunk = &job->claim.chunk;
    job->read.stats.read_bytes = job->read.needed;
    job->read.stats.bytes = tl_chunk_bytes(chunk);
    job->writes = (tl_writes){.destination = destination_of(job)};
    tl_status status =
        tl_deliver(chunk, &job->read, job->room, job->fills_resident, &job->writes, &worker->error);
    if (!job->writes.is_pending) {
        end_delivery(worker, job, status);
        return;
    }
    struct job **end = &worker->writing;
    while (*end)
        end = &(*end)->next;
    push(end, job);
}

static void end_read(worker *worker, job *job) {
    tl_read *read = &job->read;
    if (is_limited(job))
        tl_scheduler_end_read(worker->setup.scheduler);
    const tl_source_ops *source = read->handle->source->ops;
    tl_status status =
        read->status == TL_OK && source->complete ? source->complete(read) : read->status;
    if (status != TL_OK) {
        retire(worker, job, status);
    } else if (read->must_retry) {
        return_staging(job);
        push(&worker->ready, job);
    } else {
        deliver(worker, job);
    }
}

/* Sets the read's vectors, unless it needs staging and there is none for now. */
static tl_status scatter(worker *worker, job *job) {
    const tl_chunk *chunk = &job->claim.chunk;
    const tl_strategy *strategy = worker->setup.strategy;
    bool is_addressable = destination_of(job)->ops->is_addressable;
    struct iovec staging = {tl_address_up(job->small_staging, SMALL_STAGING_ALIGNMENT),
                            TL_SMALL_STAGING};
    if (is_addressable &&
        tl_scatter(chunk, staging, job->vectors, !job->fills_resident, &job->read))
        return TL_OK;
    /* One size serves every chunk, but a small load must not clear a whole huge page. */
    size_t size =
        strategy->threads == 0 ? chunk->end - chunk->begin : strategy->setting.request_size;
    size_t room = is_addressable ? 0 : tl_packing_room(worker->setup.plan, size);
    size += 2 * tl_max(job->read.handle->block, TL_LARGEST_ELEMENT);
    tl_status status = tl_staging_take(&destination_of(job)->staging, room + size, may_wait(worker),
                                       &job->staging, &worker->error);
    if (job->staging) {
        job->room = (struct iovec){job->staging->data, room};
        job->read.buffers[1] = job->staging;
        tl_scatter(chunk, (struct iovec){job->staging->data + room, size}, job->vectors,
                   !job->fills_resident, &job->read);
    }
    return status;
}

static bool should_continue(void *scheduler) {
    return !((tl_scheduler *)scheduler)->has_failed;
}

/* The read has no vectors afterwards if it has to wait for its turn, or for staging. */
static tl_status prepare(worker *worker, job *job) {
    const tl_claim *claim = &job->claim;
    tl_status status = tl_fd_entry_open(claim->entry, worker->setup.strategy, &worker->error);
    if (status != TL_OK)
        return status;
    job->read = (tl_read){.handle = claim->entry->handle,
                          .strategy = worker->setup.strategy,
                          .queue = &worker->queue,
                          .cancel_check = {should_continue, worker->setup.scheduler},
                          .failure = &worker->error,
                          .block = 1,
                          .alignment = 1,
                          .buffers = {claim->chunk.tensors[0]->lease.buffer}};
    status = claim->entry->source->ops->prepare(&job->read, claim->chunk.begin, claim->chunk.end);
    if (status != TL_OK)
        return status;
    /* Pages that the kernel has just cleared are in the CPU's cache, and so may a small load be. */
    bool was_resident = !job->read.faults_in && tl_prefault_chunk(&claim->chunk);
    job->fills_resident = was_resident && worker->setup.plan->bytes > 64 * TL_MIB;
    if (is_limited(job) && !tl_scheduler_begin_read(worker->setup.scheduler, may_wait(worker)))
        return TL_OK;
    status = scatter(worker, job);
    if (is_limited(job) && !job->read.vectors)
        tl_scheduler_end_read(worker->setup.scheduler);
    return status;
}

static bool claim(worker *worker) {
    /* A worker on the calling thread would wait for itself to admit more. */
    bool waits = may_wait(worker) && worker->setup.strategy->threads > 0;
    if (!worker->idle ||
        !tl_scheduler_claim(worker->setup.scheduler, worker->node, waits, &worker->idle->claim))
        return false;
    worker->idle->staging = NULL;
    worker->idle->room = (struct iovec){0};
    push(&worker->ready, pop(&worker->idle));
    return true;
}

/* Returns false if there is no job to start, or it has to wait. */
static bool start_job(worker *worker) {
    if (worker->reading == worker->setup.strategy->depth || (!worker->ready && !claim(worker)))
        return false;
    tl_status status = prepare(worker, worker->ready);
    if (status == TL_OK && !worker->ready->read.vectors)
        return false;
    job *job = pop(&worker->ready);
    if (status != TL_OK) {
        retire(worker, job, status);
        return true;
    }
    if (job->read.engine->submit(&job->read))
        end_read(worker, job);
    else
        worker->reading++;
    return true;
}

static void work(worker *worker) {
    for (;;) {
        while (worker->writing &&
               worker->writing->writes.destination->ops->is_done(&worker->writing->writes))
            finish_oldest_writes(worker);
        bool has_started = start_job(worker);
        if (!has_started && may_wait(worker))
            return;
        tl_read *read = NULL;
        if (worker->reading > 0)
            read =
                worker->queue.engine->reap(worker->queue.state, !has_started && !worker->writing);
        if (read) {
            worker->reading--;
            end_read(worker, (job *)read);
        } else if (!has_started && worker->writing) {
            finish_oldest_writes(worker);
        }
    }
}

void *tl_worker_run(void *setup) {
    worker worker = {.setup = *(const tl_worker_setup *)setup};
    const tl_strategy *strategy = worker.setup.strategy;
    worker.queue.context = strategy->context;
    size_t count = strategy->depth + (worker.setup.plan->host.next ? WRITING_JOBS : 0);
    job *jobs = tl_allocate(count, sizeof *jobs);
    if (!jobs) {
        tl_fail_memory(&worker.error);
        tl_scheduler_fail(worker.setup.scheduler, &worker.error);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        push(&worker.idle, &jobs[i]);
    tl_cpu_set affinity;
    worker.node = strategy->threads > 0 ? tl_scheduler_assign_node(worker.setup.scheduler) : NULL;
    bool has_moved = worker.node && tl_run_on_node(worker.node, &affinity);
    work(&worker);
    if (has_moved)
        tl_sys_set_affinity(&affinity);
    tl_queue_close(&worker.queue);
    free(jobs);
    return NULL;
}
