/* Telling the caller what a pipeline did, and why. */
#include <stdio.h>

#include "driver/cufile.h"
#include "load/run/pipeline.h"

static void add_reason(tl_account *account, bool applies, const char *reason) {
    size_t used = strlen(account->reason);
    if (applies && reason[0] != '\0')
        snprintf(account->reason + used, sizeof account->reason - used, "%s%s", used ? "; " : "",
                 reason);
}

/* An engine that the load had no use for, or that was refused, left the work to threads. */
static tl_engine engine_that_worked(const tl_strategy *strategy, const tl_tally *tally) {
    bool queue_unused =
        strategy->engine == TL_ENGINE_URING && !strategy->is_named && tally->queued_bytes == 0;
    bool cufile_unused = strategy->engine == TL_ENGINE_CUFILE && tally->cufile_bytes == 0;
    return tally->read_bytes > 0 && (queue_unused || cufile_unused) ? TL_ENGINE_THREADS
                                                                    : strategy->engine;
}

static void explain(const tl_pipeline *pipeline, const tl_tally *tally, tl_account *account) {
    const tl_strategy *strategy = &pipeline->strategy;
    const tl_tuner *tuner = &pipeline->tuner;
    account->reason[0] = '\0';
    if (tally->cufile_refusal) {
        add_reason(account, true, tally->cufile_refusal);
        add_reason(account, true,
                   tally->cufile_bytes ? "threads read the rest" : "threads read it");
    } else if (account->report.engine != strategy->engine &&
               tally->copied_bytes == tally->read_bytes) {
        add_reason(account, true, "it was all in the page cache, so threads copied it");
    } else if (tuner->course.bytes > 0 && strategy->engine != tuner->course.defaults.engine) {
        add_reason(account, true, "this engine measured faster than the usual one");
    } else {
        add_reason(account, true, strategy->reason);
    }
    if (tally->rdma_refusal) {
        add_reason(account, true, tally->rdma_bytes ? "RDMA gave way midway" : "RDMA was not used");
        add_reason(account, true, tally->rdma_refusal);
    }
    add_reason(account, true, tuner->outcome);
    add_reason(account, strategy->engine == TL_ENGINE_MAP && pipeline->plan->owned_bytes > 0,
               "tensors that are unaligned, strided or cast were read instead");
    add_reason(account, tally->direct_refused, "O_DIRECT is refused, so reads were buffered");
    add_reason(account, tally->queue_refused,
               "io_uring was refused midway, so reads were blocking");
    add_reason(account, tally->cufile_bytes > 0 && !tl_cufile_has_module(),
               "without the nvidia-fs module, cuFile may have gone through host memory");
    add_reason(account, pipeline->plan->gpu && tally->cufile_bytes < tally->read_bytes,
               "staged through host memory to the GPU");
}

const tl_report *tl_pipeline_account(tl_pipeline *pipeline, tl_account *account) {
    pthread_mutex_lock(&pipeline->lock);
    tl_tally tally = pipeline->tally;
    pthread_mutex_unlock(&pipeline->lock);

    tl_engine engine = engine_that_worked(&pipeline->strategy, &tally);
    size_t threads = tl_max(pipeline->threads, 1);
    account->report = (tl_report){
        .engine = engine,
        .reason = account->reason,
        .tuned = pipeline->tuner.is_tuned,
        .threads = threads,
        .bytes = tally.bytes,
        .read_bytes = tally.read_bytes,
        .direct_bytes = tally.direct_bytes,
        .verified = pipeline->findings.verified,
        .queue_depth =
            threads *
            (engine == TL_ENGINE_URING || engine == TL_ENGINE_HTTP ? pipeline->strategy.depth : 1),
        .request_size = pipeline->strategy.request_size,
        .cufile_bytes = tally.cufile_bytes,
        .rdma_bytes = tally.rdma_bytes,
    };
    if (engine == TL_ENGINE_HTTP)
        account->report.transport = tally.rdma_bytes > 0 && !tally.rdma_refusal ? "rdma" : "http";
    explain(pipeline, &tally, account);
    return &account->report;
}
