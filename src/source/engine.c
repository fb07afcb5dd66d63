#include "source/engine.h"

#include "base/heap.h"

/* Its owner is its engine. */
typedef struct idle_queue {
    tl_resource resource;
    void *state;
} idle_queue;

static void destroy(tl_resource *resource) {
    ((const tl_engine_ops *)resource->owner)->close(((idle_queue *)resource)->state);
    free(resource);
}

static const tl_resource_kind kind = {destroy};

int tl_queue_open(tl_queue *queue, const tl_engine_ops *engine, size_t depth) {
    if (queue->engine)
        return 0;
    idle_queue *idle = (idle_queue *)tl_context_take(queue->context, &kind, engine, depth);
    queue->state = idle ? idle->state : NULL;
    queue->depth = idle ? idle->resource.capacity : depth;
    int result = idle ? 0 : engine->open(depth, &queue->state);
    free(idle);
    queue->engine = result == 0 ? engine : NULL;
    queue->was_refused = result != 0;
    return result;
}

void tl_queue_close(tl_queue *queue) {
    const tl_engine_ops *engine = queue->engine;
    if (!engine)
        return;
    bool is_kept =
        tl_context_lasts(queue->context) && engine->may_keep && engine->may_keep(queue->state);
    idle_queue *idle = is_kept ? tl_allocate(1, sizeof *idle) : NULL;
    if (!idle) {
        engine->close(queue->state);
        return;
    }
    *idle = (idle_queue){{&kind, engine, .capacity = queue->depth}, queue->state};
    tl_context_give(queue->context, &idle->resource, TL_MOST_THREADS);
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
