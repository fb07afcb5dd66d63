#include "source/engine.h"

int tl_queue_open(tl_queue *queue, const tl_engine_ops *engine, size_t depth) {
    int result = queue->engine ? 0 : engine->open(depth, &queue->state);
    queue->engine = result == 0 ? engine : NULL;
    queue->was_refused = result != 0;
    return result;
}

void tl_queue_close(tl_queue *queue) {
    if (queue->engine)
        queue->engine->close(queue->state);
}

void tl_stats_add(tl_stats *total, const tl_stats *part) {
    total->bytes += part->bytes;
    total->read_bytes += part->read_bytes;
    total->direct_bytes += part->direct_bytes;
    total->copied_bytes += part->copied_bytes;
    total->queued_bytes += part->queued_bytes;
    total->cufile_bytes += part->cufile_bytes;
    total->rdma_bytes += part->rdma_bytes;
    if (part->rdma_refusal)
        total->rdma_refusal = part->rdma_refusal;
    if (part->cufile_refusal)
        total->cufile_refusal = part->cufile_refusal;
    total->direct_refused |= part->direct_refused;
    total->queue_refused |= part->queue_refused;
}

uint64_t tl_stats_measured(const tl_stats *now, const tl_stats *before) {
    uint64_t bytes = now->read_bytes - before->read_bytes;
    bool was_cached = now->copied_bytes - before->copied_bytes >= bytes / 8;
    return was_cached || now->queue_refused || now->cufile_refusal ? 0 : bytes;
}
