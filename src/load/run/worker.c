/* The read loop. A worker keeps up to its depth of jobs going, each one a chunk on its way from
 * claimed, to submitted, to delivered. It only ever blocks on others with no read in flight, so
 * whatever it holds always comes back. */
#include "base/error.h"
#include "base/heap.h"
#include "driver/cufile.h"
#include "load/run/pipeline.h"
#include "load/run/scatter.h"
#include "load/run/upload.h"

#define SMALL_STAGING_ALIGNMENT (4 * TL_KIB)

typedef struct job {
    tl_read read; /* First, so that a reaped read is its job. */
    struct job *next;
    tl_chunk chunk;
    tl_fd_entry *entry;
    tl_route route;
    bool is_queued;
    bool uses_cufile;
    struct iovec room;  /* In its staging, for packing. */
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

static tl_stats stats_of(const worker *worker, const job *job) {
    uint64_t size = job->read.needed;
    tl_stats stats = {
        .read_bytes = size,
        .direct_bytes = job->route == TL_ROUTE_DIRECT ? size : 0,
        .copied_bytes = job->route == TL_ROUTE_COPY ? size : 0,
        .queued_bytes = job->is_queued ? size : 0,
        .cufile_bytes = job->uses_cufile ? size : 0,
        .rdma_bytes = job->read.fetch.written,
        .rdma_refusal = job->read.fetch.rdma_refusal,
        .cufile_refusal = worker->strategy->engine == TL_ENGINE_CUFILE && !job->uses_cufile
                              ? job->entry->source.cufile_refusal
                              : NULL,
        .direct_refused = job->route == TL_ROUTE_REFUSED,
        .queue_refused = worker->queue_refused,
    };
    for (size_t i = 0; i < job->chunk.count; i++) {
        uint64_t from = 0;
        uint64_t to = 0;
        tl_chunk_share(&job->chunk, job->chunk.tensors[i], &from, &to);
        stats.bytes += tl_tensor_cast_size(job->chunk.tensors[i], to - from);
    }
    return stats;
}

/* Unless the status is TL_OK, the worker's error describes it. */
static void retire(worker *worker, job *job, tl_status status) {
    return_staging(worker, job);
    tl_stats stats = status == TL_OK ? stats_of(worker, job) : (tl_stats){0};
    tl_pipeline_retire(worker->pipeline, &job->chunk, job->entry, &stats,
                       status == TL_OK ? NULL : &worker->error);
    push(&worker->idle, job);
}

static bool is_for_gpu(const job *job) {
    return job->chunk.tensors[0]->is_on_gpu;
}

/* cuFile, and some mounts, take a file and refuse only its reads. Returns whether that is what
 * happened, and the job is to go another way. */
static bool note_refusal(job *job) {
    tl_source *source = &job->entry->source;
    int code = job->read.error;
    if (job->uses_cufile && tl_cufile_refusal(code)) {
        source->cufile_refusal = tl_cufile_refusal(code);
        return true;
    }
    if (job->route != TL_ROUTE_DIRECT || !tl_is_direct_refusal(code))
        return false;
    source->refuses_direct = true;
    job->route = TL_ROUTE_REFUSED;
    return true;
}

static void finish(worker *worker, job *job) {
    if (note_refusal(job)) {
        return_staging(worker, job);
        push(&worker->ready, job);
        return;
    }
    const tl_file *file = &job->entry->source.file;
    tl_status status = job->route == TL_ROUTE_REMOTE ? job->read.fetch.status
                       : job->read.error ? tl_file_fail_read(file, job->read.error, &worker->error)
                                         : tl_file_check(file, &worker->error);
    if (status == TL_OK)
        tl_deliver(&job->chunk, &job->read);
    if (status == TL_OK && is_for_gpu(job)) {
        status = tl_upload(&worker->pipeline->copy_stream, &job->chunk, &job->read, job->room,
                           &worker->error);
        if (status != TL_OK)
            tl_error_prefix_path(&worker->error, file->path);
    }
    retire(worker, job, status);
}

/* `job->staging` stays NULL if there is none for now. */
static tl_status borrow_staging(worker *worker, job *job, tl_landing *landing) {
    tl_pipeline *pipeline = worker->pipeline;
    /* One size serves every chunk, but a small load must not clear a whole huge page. */
    size_t size = worker->strategy->threads == 0 ? job->chunk.end - job->chunk.begin
                                                 : worker->strategy->request_size;
    size_t room = is_for_gpu(job) ? tl_packing_room(pipeline, size) : 0;
    landing->staging_size = size + 2 * job->entry->source.file.block;
    tl_status status = tl_staging_take(&pipeline->staging, room + landing->staging_size,
                                       worker->in_flight == 0, &job->staging, &worker->error);
    if (!job->staging)
        return status;
    job->room = (struct iovec){job->staging->data, room};
    landing->staging = job->staging->data + room;
    if (job->uses_cufile && job->staging->pinned_by && !job->staging->was_refused)
        tl_buffer_register_cufile(job->staging, NULL);
    return TL_OK;
}

static bool should_continue(void *pipeline) {
    return !((tl_pipeline *)pipeline)->has_failed;
}

/* Sets `*scattered` to false if it needs staging and there is none for now. */
static tl_status scatter(worker *worker, job *job, bool *scattered) {
    const tl_source *source = &job->entry->source;
    bool is_direct = job->route == TL_ROUTE_DIRECT;
    tl_landing landing = {
        .block = is_direct ? source->direct.block : 1,
        .alignment = is_direct && !job->uses_cufile ? source->direct.memory_alignment : 1,
        .reaches_gpu = job->uses_cufile,
        .staging = tl_address_up(job->small_staging, SMALL_STAGING_ALIGNMENT),
        .staging_size = TL_SMALL_STAGING,
        .vectors = job->vectors,
    };
    *scattered = !is_for_gpu(job) && tl_scatter(&job->chunk, &landing, &job->read);
    if (!*scattered) {
        tl_status status = borrow_staging(worker, job, &landing);
        if (!job->staging)
            return status;
        *scattered = tl_scatter(&job->chunk, &landing, &job->read);
    }
    job->read.cufile = job->uses_cufile ? source->cufile : NULL;
    job->read.buffers[0] = job->chunk.tensors[0]->lease.buffer;
    job->read.buffers[1] = job->staging;
    job->read.fetch =
        (tl_fetch){job->entry->shard->object, .cancel_check = {should_continue, worker->pipeline},
                   .error = &worker->error};
    job->read.is_small = worker->strategy->threads == 0;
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
    if (strategy->engine == TL_ENGINE_HTTP)
        return tl_fail_memory(&worker->error);
    if (strategy->is_named)
        return tl_fail_uring(&worker->error, job->entry->shard->path, result);
    worker->queue_refused = true;
    job->is_queued = false;
    return TL_OK;
}

static tl_status prepare(worker *worker, job *job, bool *scattered) {
    if (job->route == TL_ROUTE_REFUSED && worker->strategy->needs_direct)
        return TL_FAIL(&worker->error, TL_ERROR_UNSUPPORTED,
                       "%s: the mount refuses O_DIRECT; use the auto engine, or keep the cache",
                       tl_show_string(job->entry->shard->path).text);
    job->uses_cufile = worker->strategy->engine == TL_ENGINE_CUFILE &&
                       job->route != TL_ROUTE_COPY && !job->entry->source.cufile_refusal;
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
    if ((ops->open && !job->is_queued) || (ops == &tl_cufile_engine && !job->uses_cufile))
        ops = &tl_threads_engine;
    if (job->route != TL_ROUTE_REMOTE) /* That one does it as the bytes arrive. */
        tl_prefault_chunk(&job->chunk);
    if (ops->submit(worker->queue, &job->read))
        finish(worker, job);
    else
        worker->in_flight++;
    return true;
}

static void claim(worker *worker) {
    job *job = worker->idle;
    job->entry = tl_pipeline_claim(worker->pipeline, worker->in_flight == 0, &job->chunk);
    if (!job->entry)
        return;
    pop(&worker->idle);
    job->staging = NULL;
    tl_status status = tl_fd_cache_open(&worker->pipeline->fd_cache, job->entry, &worker->error);
    if (status != TL_OK) {
        retire(worker, job, status);
        return;
    }
    job->route = tl_source_route(&job->entry->source, job->chunk.begin, job->chunk.end);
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
    /* cuFile needs the context on each thread that calls it. */
    const tl_gpu *gpu =
        worker.strategy->engine == TL_ENGINE_CUFILE ? worker.pipeline->plan->gpu : NULL;
    tl_cuda_result entered = tl_gpu_enter(gpu);
    if (gpu && tl_cuda_check(entered, gpu->number, "start a thread", &worker.error) != TL_OK)
        tl_pipeline_fail(pipeline, &worker.error);
    work(&worker);
    tl_gpu_leave(gpu, entered);
    if (worker.queue)
        worker.strategy->ops->close(worker.queue);
    free(jobs);
    return NULL;
}
