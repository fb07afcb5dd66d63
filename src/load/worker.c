/* The read loop. A worker keeps up to its depth of jobs going, each one a chunk on its way from
 * claimed, to submitted, to delivered. It only ever blocks on others with no read in flight, so
 * whatever it holds always comes back. */
#include "base/error.h"
#include "base/heap.h"
#include "load/pipeline.h"
#include "load/scatter.h"

#define SMALL_STAGING_ALIGNMENT (4 * TL_KIB)

typedef struct job {
    tl_read read; /* First, so that a reaped read is its job. */
    struct job *next;
    tl_chunk chunk;
    tl_seat *seat;
    tl_route route;
    bool is_queued;
    tl_buffer *staging; /* Borrowed from the pipeline, when the small one below is not enough. */
    struct iovec vectors[TL_MOST_VECTORS];
    unsigned char small_staging[TL_SMALL_STAGING + SMALL_STAGING_ALIGNMENT];
} job;

typedef struct worker {
    tl_pipeline *pipeline;
    const tl_strategy *strategy;
    tl_queue *queue; /* Opened for the first read that needs it. */
    bool queue_refused;
    job *idle;
    job *ready; /* Claimed, and not yet submitted. */
    size_t in_flight;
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

static void return_staging(worker *worker, job *job) {
    if (job->staging)
        tl_staging_give_back(&worker->pipeline->staging, job->staging);
    job->staging = NULL;
}

static tl_tally tally_of(const worker *worker, const job *job) {
    uint64_t size = job->read.needed;
    tl_tally tally = {
        .read_bytes = size,
        .direct_bytes = job->route == TL_ROUTE_DIRECT ? size : 0,
        .copied_bytes = job->route == TL_ROUTE_COPY ? size : 0,
        .queued_bytes = job->is_queued ? size : 0,
        .direct_refused = job->route == TL_ROUTE_REFUSED,
        .queue_refused = worker->queue_refused,
    };
    for (size_t i = 0; i < job->chunk.count; i++) {
        uint64_t from = 0;
        uint64_t to = 0;
        tl_chunk_share(&job->chunk, job->chunk.tensors[i], &from, &to);
        tally.bytes += tl_tensor_cast_size(job->chunk.tensors[i], to - from);
    }
    return tally;
}

/* Unless the status is TL_OK, the worker's error describes it. */
static void retire(worker *worker, job *job, tl_status status) {
    return_staging(worker, job);
    tl_tally tally = status == TL_OK ? tally_of(worker, job) : (tl_tally){0};
    tl_pipeline_retire(worker->pipeline, &job->chunk, job->seat, &tally,
                       status == TL_OK ? NULL : &worker->error);
    push(&worker->idle, job);
}

static void finish(worker *worker, job *job) {
    tl_source *source = &job->seat->source;
    int code = job->read.error;
    if (job->route == TL_ROUTE_DIRECT && tl_is_direct_refusal(code)) {
        /* Some mounts let a file be opened with O_DIRECT, and refuse only the reads. */
        source->refuses_direct = true;
        job->route = TL_ROUTE_REFUSED;
        return_staging(worker, job);
        push(&worker->ready, job);
        return;
    }
    tl_status status = code ? tl_file_fail_read(&source->file, code, &worker->error)
                            : tl_file_check(&source->file, &worker->error);
    if (status == TL_OK)
        tl_deliver(&job->chunk, &job->read);
    retire(worker, job, status);
}

/* Sets `*scattered` to false if it needs staging and there is none for now. */
static tl_status scatter(worker *worker, job *job, bool *scattered) {
    const tl_source *source = &job->seat->source;
    bool is_direct = job->route == TL_ROUTE_DIRECT;
    bool is_small = worker->strategy->threads == 0;
    tl_landing landing = {
        .block = is_direct ? source->direct.block : 1,
        .alignment = is_direct ? source->direct.memory_alignment : 1,
        .staging = tl_address_up(job->small_staging, SMALL_STAGING_ALIGNMENT),
        .staging_size = TL_SMALL_STAGING,
        .vectors = job->vectors,
    };
    *scattered = tl_scatter(&job->chunk, &landing, &job->read);
    if (!*scattered) {
        /* One size serves every chunk, but a small load must not clear a whole huge page. */
        size_t size = is_small ? job->chunk.end - job->chunk.begin : worker->strategy->request_size;
        landing.staging_size = size + 2 * source->file.block;
        tl_status status = tl_staging_take(&worker->pipeline->staging, landing.staging_size,
                                           worker->in_flight == 0, &job->staging, &worker->error);
        if (!job->staging)
            return status;
        landing.staging = job->staging->data;
        *scattered = tl_scatter(&job->chunk, &landing, &job->read);
    }
    job->read.is_small = is_small;
    job->read.descriptor = is_direct ? source->direct.descriptor : source->file.descriptor;
    return TL_OK;
}

/* Decides whether the job goes through the engine's queue, and opens that if need be. */
static tl_status prepare_queue(worker *worker, job *job) {
    const tl_strategy *strategy = worker->strategy;
    /* Copying from the page cache never waits, so a queue would add only its own cost. */
    job->is_queued = strategy->ops->open && !worker->queue_refused &&
                     (strategy->is_named || job->route != TL_ROUTE_COPY);
    int result =
        job->is_queued && !worker->queue ? strategy->ops->open(strategy->depth, &worker->queue) : 0;
    if (result == 0)
        return TL_OK;
    if (strategy->is_named)
        return tl_fail_uring(&worker->error, job->seat->shard->path, result);
    worker->queue_refused = true;
    job->is_queued = false;
    return TL_OK;
}

static tl_status prepare(worker *worker, job *job, bool *scattered) {
    if (job->route == TL_ROUTE_REFUSED && worker->strategy->needs_direct)
        return TL_FAIL(&worker->error, TL_ERROR_UNSUPPORTED,
                       "%s: the mount refuses O_DIRECT; use the auto engine, or keep the cache",
                       tl_show_string(job->seat->shard->path).text);
    tl_status status = prepare_queue(worker, job);
    return status == TL_OK ? scatter(worker, job, scattered) : status;
}

/* Returns false if the job has to wait for staging. */
static bool start_ready_job(worker *worker) {
    bool scattered = false;
    tl_status status = prepare(worker, worker->ready, &scattered);
    if (status == TL_OK && !scattered)
        return false;
    job *job = pop(&worker->ready);
    if (status != TL_OK) {
        retire(worker, job, status);
        return true;
    }
    const tl_engine_ops *ops = worker->strategy->ops;
    if (ops->open && !job->is_queued)
        ops = &tl_threads_engine;
    tl_prefault_chunk(&job->chunk);
    if (ops->submit(worker->queue, &job->read))
        finish(worker, job);
    else
        worker->in_flight++;
    return true;
}

static void claim(worker *worker) {
    job *job = worker->idle;
    job->seat = tl_pipeline_claim(worker->pipeline, worker->in_flight == 0, &job->chunk);
    if (!job->seat)
        return;
    pop(&worker->idle);
    job->staging = NULL;
    tl_status status = tl_seat_open(&worker->pipeline->seats, job->seat, &worker->error);
    if (status != TL_OK) {
        retire(worker, job, status);
        return;
    }
    job->route = tl_source_route(&job->seat->source, job->chunk.begin, job->chunk.end);
    push(&worker->ready, job);
}

static void work(worker *worker) {
    for (;;) {
        if (!worker->ready && worker->idle)
            claim(worker);
        bool started = worker->ready && start_ready_job(worker);
        if (worker->in_flight == 0 && !started)
            return;
        tl_read *read =
            worker->in_flight > 0 ? worker->strategy->ops->reap(worker->queue, !started) : NULL;
        if (read) {
            worker->in_flight--;
            finish(worker, (job *)read);
        }
    }
}

void *tl_worker_run(void *pipeline) {
    worker worker = {.pipeline = pipeline};
    worker.strategy = &worker.pipeline->strategy;
    job *jobs = tl_allocate(worker.strategy->depth, sizeof *jobs);
    if (!jobs) {
        tl_fail_memory(&worker.error);
        tl_pipeline_fail(pipeline, &worker.error);
        return NULL;
    }
    for (size_t i = 0; i < worker.strategy->depth; i++)
        push(&worker.idle, &jobs[i]);
    work(&worker);
    if (worker.queue)
        worker.strategy->ops->close(worker.queue);
    free(jobs);
    return NULL;
}
