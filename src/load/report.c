#include "load/report.h"

#include <stdio.h>

#include "driver/cufile.h"

static void add_reason(tl_report_buffer *buffer, bool applies, const char *reason) {
    size_t used = strlen(buffer->reason);
    if (applies && reason[0] != '\0')
        snprintf(buffer->reason + used, sizeof buffer->reason - used, "%s%s", used ? "; " : "",
                 reason);
}

/* An engine that the load had no use for, or that was refused, left the work to threads. */
static tl_engine engine_that_worked(const tl_strategy *strategy, const tl_stats *stats) {
    bool queue_unused = strategy->setting.engine == TL_ENGINE_URING && !strategy->is_named &&
                        stats->queued_bytes == 0;
    bool cufile_unused = strategy->setting.engine == TL_ENGINE_CUFILE && stats->cufile_bytes == 0;
    return stats->read_bytes > 0 && (queue_unused || cufile_unused) ? TL_ENGINE_THREADS
                                                                    : strategy->setting.engine;
}

static void explain(const tl_pipeline *pipeline, const tl_stats *stats, tl_report_buffer *buffer) {
    const tl_strategy *strategy = &pipeline->strategy;
    const tl_tuner *tuner = &pipeline->tuner;
    buffer->reason[0] = '\0';
    if (stats->cufile_refusal) {
        add_reason(buffer, true, stats->cufile_refusal);
        add_reason(buffer, true, stats->cufile_bytes ? "threads read the rest" : "threads read it");
    } else if (buffer->report.engine != strategy->setting.engine &&
               stats->copied_bytes == stats->read_bytes) {
        add_reason(buffer, true, "it was all in the page cache, so threads copied it");
    } else if (tuner->input.bytes > 0 && strategy->setting.engine != tuner->input.defaults.engine) {
        add_reason(buffer, true, "this engine measured faster than the usual one");
    } else {
        add_reason(buffer, true, strategy->reason);
    }
    if (stats->rdma_refusal) {
        add_reason(buffer, true, stats->rdma_bytes ? "RDMA gave way midway" : "RDMA was not used");
        add_reason(buffer, true, stats->rdma_refusal);
    }
    add_reason(buffer, true, tuner->outcome);
    add_reason(buffer, strategy->setting.engine == TL_ENGINE_MAP && pipeline->plan->owned_bytes > 0,
               "tensors that are unaligned, strided or cast were read instead");
    add_reason(buffer, stats->direct_refused, "O_DIRECT is refused, so reads were buffered");
    add_reason(buffer, stats->queue_refused, "io_uring was refused midway, so reads were blocking");
    add_reason(buffer, stats->cufile_bytes > 0 && !tl_cufile_has_module(),
               "without the nvidia-fs module, cuFile may have gone through host memory");
    add_reason(buffer, strategy->gpu && stats->cufile_bytes < stats->read_bytes,
               "staged through host memory to the GPU");
}

const tl_report *tl_report_write(tl_pipeline *pipeline, tl_report_buffer *buffer) {
    tl_stats stats = tl_scheduler_stats(&pipeline->scheduler);
    tl_engine engine = engine_that_worked(&pipeline->strategy, &stats);
    size_t threads = tl_max(pipeline->threads, 1);
    buffer->report = (tl_report){
        .engine = engine,
        .reason = buffer->reason,
        .tuned = pipeline->tuner.is_tuned,
        .threads = threads,
        .bytes = stats.bytes,
        .read_bytes = stats.read_bytes,
        .direct_bytes = stats.direct_bytes,
        .verified = pipeline->findings.verified,
        .queue_depth = pipeline->strategy.limits_reads
                           ? pipeline->strategy.setting.depth
                           : threads * (tl_engine_has_queue(engine) ? pipeline->strategy.depth : 1),
        .request_size = pipeline->strategy.setting.request_size,
        .cufile_bytes = stats.cufile_bytes,
        .rdma_bytes = stats.rdma_bytes,
    };
    if (engine == TL_ENGINE_HTTP)
        buffer->report.transport = stats.rdma_bytes > 0 && !stats.rdma_refusal ? "rdma" : "http";
    explain(pipeline, &stats, buffer);
    return &buffer->report;
}
