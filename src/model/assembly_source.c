#include "model/assembly_source.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "source/gather.h"

enum {
    LEAST_THREADS = 8,
    NETWORK_THREADS = 16,
};

/* One read's work on one tensor. All of it counts elements. */
typedef struct reading {
    const tl_assembly *assembly;
    const tl_assembled_tensor *tensor;
    size_t element;
    uint64_t shape[TL_MOST_TILE_RANK];
    uint64_t strides[TL_MOST_TILE_RANK];
    uint64_t start[TL_MOST_TILE_RANK]; /* Of the box that is being read. */
    uint64_t count[TL_MOST_TILE_RANK];
    tl_gather gather;
} reading;

/* `to` is the place of the box's first element. */
static tl_status read_from_tile(reading *reading, tl_tile *tile, unsigned char *to,
                                tl_error *error) {
    tl_gather *gather = &reading->gather;
    size_t rank = tile->rank;
    uint64_t skipped[TL_MOST_TILE_RANK];
    for (size_t i = 0; i < rank; i++) {
        uint64_t pair = tl_values_per_element(tile->dtype, rank, i);
        uint64_t own = tl_tile_start(tile, i) / pair;
        uint64_t first = tl_max(own, reading->start[i]);
        uint64_t end = tl_min(own + tile->shape[i] / pair, reading->start[i] + reading->count[i]);
        if (first >= end)
            return TL_OK;
        skipped[i] = first - own;
        gather->axes[i] =
            (tl_gather_axis){end - first, .to = reading->strides[i] * reading->element};
        to += (first - reading->start[i]) * gather->axes[i].to;
    }
    const tl_shard *shards = reading->assembly->shards;
    const tl_tile_bytes *bytes = NULL;
    tl_status status = tl_tile_locate(tile, shards, gather->cancel_check, &bytes, error);
    if (status != TL_OK)
        return status;
    uint64_t offset = bytes->offset;
    for (size_t i = 0; i < rank; i++)
        offset += skipped[i] * (gather->axes[i].from = bytes->strides[i]);
    gather->source = shards[tile->shard].source;
    gather->dtype = tile->dtype;
    gather->encoding = bytes->encoding;
    gather->rank = rank;
    return tl_gather_read(gather, offset, to, error);
}

/* Sets the largest box that starts at this element and is a run of at most so many. Returns how
 * many it has. */
static uint64_t choose_box(reading *reading, uint64_t first, uint64_t most) {
    uint64_t size = 0;
    for (size_t i = 0; i < reading->tensor->info.rank; i++) {
        uint64_t stride = reading->strides[i];
        reading->start[i] = first / stride % reading->shape[i];
        reading->count[i] = size > 0 ? reading->shape[i] : 1;
        if (size == 0 && first % stride == 0 && stride <= most) {
            reading->count[i] = tl_min(most / stride, reading->shape[i] - reading->start[i]);
            size = reading->count[i] * stride;
        }
    }
    return tl_max(size, 1);
}

/* A range may start or end within an element. */
static tl_status read_from_tensor(reading *reading, unsigned char *to, uint64_t begin, uint64_t end,
                                  tl_error *error) {
    const tl_assembled_tensor *tensor = reading->tensor;
    const tl_tensor_info *info = &tensor->info;
    size_t element = reading->element = tl_element_size(info->dtype);
    for (uint64_t i = info->rank, stride = 1; i-- > 0; stride *= reading->shape[i]) {
        reading->shape[i] = info->shape[i] / tl_values_per_element(info->dtype, info->rank, i);
        reading->strides[i] = stride;
    }
    tl_status status = TL_OK;
    for (uint64_t size = 0; status == TL_OK && begin < end; begin += size, to += size) {
        unsigned char one[sizeof(uint64_t)];
        bool is_partial = begin % element != 0 || end - begin < element;
        size = choose_box(reading, begin / element, is_partial ? 1 : (end - begin) / element) *
               element;
        for (size_t i = 0; status == TL_OK && i < tensor->tile_count; i++)
            status = read_from_tile(reading, &tensor->tiles[i], is_partial ? one : to, error);
        if (is_partial) {
            size = tl_min(element - begin % element, end - begin);
            memcpy(to, one + begin % element, size);
        }
    }
    return status;
}

/* What lies between two tensors is left as it was. */
static tl_status read_range(const tl_source *source, void *bytes, size_t size, uint64_t offset,
                            tl_cancel_check cancel_check, tl_error *error) {
    const tl_assembly *assembly = (const tl_assembly *)source;
    const tl_assembled_tensor *last = assembly->tensors + assembly->tensor_count;
    reading reading = {assembly, tl_assembly_seek(assembly, offset),
                       .gather.cancel_check = cancel_check};
    tl_status status = TL_OK;
    for (; status == TL_OK && reading.tensor < last && reading.tensor->info.offset < offset + size;
         reading.tensor++) {
        const tl_tensor_info *info = &reading.tensor->info;
        uint64_t begin = tl_max(info->offset, offset);
        uint64_t end = tl_min(info->offset + info->size, offset + size);
        status = read_from_tensor(&reading, (unsigned char *)bytes + (begin - offset),
                                  begin - info->offset, end - info->offset, error);
    }
    free(reading.gather.staging);
    return status;
}

/* The map engine copies whatever it cannot view. */
static tl_status choose_strategy(tl_strategy *strategy, const tl_workload *workload,
                                 tl_error *error) {
    const tl_load_options *options = workload->options;
    if (strategy->is_named && options->engine != TL_ENGINE_THREADS &&
        options->engine != TL_ENGINE_MAP)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "%s: the %s engine does not put tensors together from parts; use auto",
                       tl_show_string(workload->path).text, tl_engine_name(options->engine));
    strategy->cpus = tl_context_cpus(strategy->context);
    bool on_network = workload->first && workload->first->source->on_network;
    size_t threads =
        tl_clamp(strategy->cpus, on_network ? NETWORK_THREADS : LEAST_THREADS, TL_MOST_THREADS);
    size_t size = strategy->setting.request_size;
    tl_strategy_set(
        strategy,
        (tl_setting){TL_ENGINE_THREADS, options->threads ? options->threads : threads, size}, 0,
        tl_count_reads(workload, size));
    stpcpy(strategy->reason, "threads put the tensors together from their stored parts");
    return TL_OK;
}

tl_assembly *tl_assembly_create(const char *path, const tl_shard *shards) {
    static const tl_source_ops ops = {.read = read_range,
                                      .choose_strategy = choose_strategy,
                                      .open_handle = tl_computed_open_handle,
                                      .prepare = tl_computed_prepare};
    tl_assembly *assembly = tl_computed_create(&ops, sizeof *assembly, path);
    if (assembly)
        assembly->shards = shards;
    return assembly;
}
