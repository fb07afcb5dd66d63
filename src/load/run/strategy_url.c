/* The strategy for a remote model: how many connections, and how large a range each asks for. */
#include <stdio.h>

#include "load/plan/chunk.h"
#include "load/run/strategy.h"
#include "net/rdma/client.h"
#include "os/machine.h"

enum {
    MOST_RDMA_THREADS = 16
};

/* An object store takes tens of milliseconds to start on a range, so ranges are large if that
 * leaves enough of them for all connections. Those that need staging or a place for RDMA stay
 * small. */
static size_t remote_request_size(const tl_plan *plan, const tl_load_options *options, size_t depth,
                                  bool offers_rdma) {
    if (options->request_size || plan->gpu)
        return tl_request_size(options);
    uint64_t at_once = plan->mode.is_stream ? tl_stream_budget(options) : UINT64_MAX;
    uint64_t share = tl_min(plan->stored_bytes, at_once) / depth;
    size_t size = offers_rdma || !tl_plan_is_plain(plan) ? TL_RDMA_BUFFER_SIZE : TL_MOST_REQUEST;
    while (size > TL_MIB && size > share / (size > TL_RDMA_BUFFER_SIZE ? 2 : 1))
        size /= 2;
    return size;
}

void tl_strategy_for_url(tl_strategy *strategy, const tl_plan *plan,
                         const tl_load_options *options) {
    bool is_sequential = false;
    bool offers_rdma = false;
    bool is_near = false;
    for (size_t i = 0; i < plan->model->shard_count; i++) {
        const tl_object *object = plan->model->shards[i].object;
        is_sequential |= object->ignores_ranges && object->size > sizeof(tl_file_head){0}.bytes;
        offers_rdma |= object->rdma[0] != '\0';
        is_near |= object->is_near;
    }
    strategy->cpus = tl_min(tl_usable_cpus(), offers_rdma ? MOST_RDMA_THREADS : TL_MOST_THREADS);
    /* Many connections hide a long round trip, or a limit on each. A near peer has neither, and
     * there they only push each other's pages out of the CPU's cache. */
    is_near &= !offers_rdma;
    size_t depth = tl_max(is_near ? 0 : TL_NETWORK_DEPTH, 2 * strategy->cpus);
    size_t threads = is_near ? tl_min(depth, TL_MOST_THREADS) : 0;
    depth = options->queue_depth ? options->queue_depth : depth;
    size_t size = remote_request_size(plan, options, depth, offers_rdma);
    tl_strategy_set(strategy, (tl_setting){TL_ENGINE_HTTP, is_sequential ? 1 : depth, size},
                    options->threads ? options->threads : threads, tl_estimate_chunks(plan, size));
    strategy->depth = tl_max(strategy->depth, 1);
    strategy->is_named = true; /* No other engine could take over. */
    strategy->staging_bytes = offers_rdma ? 0 : 64 * TL_MIB;
    snprintf(strategy->reason, sizeof strategy->reason, "%s",
             is_sequential ? "the server ignores ranges, so one connection reads in order"
                           : "a URL is read in ranges, many at once");
}
