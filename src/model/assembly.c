#include "model/assembly.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "os/system.h"

#define PRIME ((UINT64_C(1) << 61) - 1)

enum {
    ALIGNMENT = 64
};

bool tl_assembly_add(tl_assembly *assembly, tl_tile tile) {
    if (assembly->tile_count == assembly->tile_capacity) {
        tl_tile *grown = tl_grow(assembly->tiles, &assembly->tile_capacity, sizeof *grown);
        if (!grown)
            return false;
        assembly->tiles = grown;
    }
    memcpy(&assembly->tiles[assembly->tile_count++], &tile, sizeof tile);
    return true;
}

static int compare_boxes(const tl_tile *a, const tl_tile *b) {
    int order = tl_compare(a->rank, b->rank);
    for (size_t i = 0; order == 0 && i < a->rank; i++) {
        order = tl_compare(tl_tile_start(a, i), tl_tile_start(b, i));
        order = order ? order : tl_compare(a->shape[i], b->shape[i]);
    }
    return order;
}

static int compare_tiles(const void *left, const void *right) {
    const tl_tile *a = left;
    const tl_tile *b = right;
    int order = a->name.data == b->name.data ? 0 : tl_text_compare(a->name, b->name);
    order = order ? order : compare_boxes(a, b);
    return order ? order : tl_compare(a->shard, b->shard);
}

static uint64_t hash_of(uint64_t position, size_t dimension, uint64_t seed) {
    return tl_text_hash((tl_text){(const char *)(uint64_t[]){position, dimension}, 16}, seed) %
           PRIME;
}

/* With a random number for each position along each dimension, this weight adds up as volume does.
 * But tiles that overlap or leave a hole are all but certain to have another sum than the whole. */
static uint64_t weigh(const tl_tile *tile, uint64_t seed) {
    __extension__ unsigned __int128 weight = 1;
    for (size_t i = 0; i < tile->rank; i++) {
        uint64_t start = tl_tile_start(tile, i);
        weight *= hash_of(start + tile->shape[i], i, seed) + PRIME - hash_of(start, i, seed);
        weight %= PRIME;
    }
    return (uint64_t)weight;
}

static const char *find_shape(const tl_assembled_tensor *tensor, uint64_t *shape) {
    const tl_tile *first = tensor->tiles;
    for (size_t i = 0; i < first->rank; i++)
        shape[i] = first->whole ? first->whole[i] : 0;
    for (const tl_tile *tile = first; tile < first + tensor->tile_count; tile++) {
        if (tile->dtype != first->dtype || tile->rank != first->rank)
            return "its parts differ in dtype or rank";
        if (!tile->start && tensor->tile_count > 1)
            return "two items have this name";
        for (size_t i = 0; i < tile->rank; i++) {
            uint64_t pair = tl_values_per_element(tile->dtype, tile->rank, i);
            uint64_t end = 0;
            if (!tl_add(tl_tile_start(tile, i), tile->shape[i], &end) ||
                (first->whole && end > shape[i]) || end % pair != 0 || tile->shape[i] % pair != 0)
                return "a part of it lies outside it";
            shape[i] = tl_max(shape[i], end);
        }
    }
    return NULL;
}

/* Ranks may each have saved the same part, of which the first is kept. */
static const char *check_cover(tl_assembled_tensor *tensor, uint64_t seed) {
    size_t kept = 0;
    uint64_t sum = 0;
    for (size_t i = 0; i < tensor->tile_count; i++) {
        if (kept > 0 && compare_boxes(&tensor->tiles[kept - 1], &tensor->tiles[i]) == 0)
            continue;
        memmove(&tensor->tiles[kept], &tensor->tiles[i], sizeof(tl_tile));
        sum = (sum + weigh(&tensor->tiles[kept++], seed)) % PRIME;
    }
    tensor->tile_count = kept;
    return sum == weigh(&(tl_tile){.rank = tensor->info.rank, .shape = tensor->info.shape}, seed)
               ? NULL
               : "its parts leave a hole or overlap; the file of some rank may be missing";
}

static const char *make_tensor(tl_assembled_tensor *tensor, uint64_t *shape, uint64_t seed) {
    const tl_tile *first = tensor->tiles;
    tensor->info =
        (tl_tensor_info){first->name, first->dtype, first->shard, first->rank, .shape = shape};
    unsigned width = tl_dtype_bits(first->dtype);
    if (first->rank > TL_MOST_TILE_RANK || (width < 8 && (width != 4 || first->rank == 0)))
        return "a tensor of this rank and dtype cannot be put together from parts";
    const char *problem = find_shape(tensor, shape);
    uint64_t bits = 0;
    if (problem || !tl_count_bits(&tensor->info, &bits))
        return problem ? problem : TL_EXPANDS_TOO_FAR;
    tensor->info.size = bits / 8;
    return check_cover(tensor, seed);
}

static uint64_t place_in_shard(const tl_tile *tile) {
    return tile->blob_offset + (tile->stored ? tile->stored->offset : 0);
}

static int compare_places(const void *left, const void *right) {
    const tl_tile *a = ((const tl_assembled_tensor *)left)->tiles;
    const tl_tile *b = ((const tl_assembled_tensor *)right)->tiles;
    int order = tl_compare(a->shard, b->shard);
    order = order ? order : tl_compare(place_in_shard(a), place_in_shard(b));
    return order ? order : tl_text_compare(a->name, b->name);
}

/* Returns how many dimensions the tensors have in all. */
static size_t group_tiles(tl_assembly *assembly) {
    size_t dimensions = 0;
    for (size_t i = 0; i < assembly->tile_count; i++) {
        tl_tile *tile = &assembly->tiles[i];
        if (i == 0 || !tl_text_equal(tile->name, tile[-1].name)) {
            assembly->tensors[assembly->tensor_count++] = (tl_assembled_tensor){.tiles = tile};
            dimensions += tile->rank;
        }
        assembly->tensors[assembly->tensor_count - 1].tile_count++;
    }
    return dimensions;
}

tl_status tl_assembly_finish(tl_assembly *assembly, size_t shard_count, tl_error *error) {
    if (assembly->tile_count > 0)
        qsort(assembly->tiles, assembly->tile_count, sizeof(tl_tile), compare_tiles);
    assembly->tensors = tl_allocate(assembly->tile_count, sizeof *assembly->tensors);
    if (!assembly->tensors ||
        !(assembly->dimensions = tl_allocate(group_tiles(assembly), sizeof(uint64_t))))
        return tl_fail_memory(error);
    qsort(assembly->tensors, assembly->tensor_count, sizeof *assembly->tensors, compare_places);
    uint64_t stored_bytes = 0;
    for (size_t i = 0; i < shard_count; i++) {
        stored_bytes += assembly->shards[i].info.size;
        assembly->base.source.on_network |= assembly->shards[i].info.on_network;
    }
    uint64_t *shape = assembly->dimensions;
    uint64_t seed = tl_sys_now() ^ (uintptr_t)assembly;
    uint64_t bytes = 0;
    for (size_t i = 0; i < assembly->tensor_count; i++) {
        tl_assembled_tensor *tensor = &assembly->tensors[i];
        const char *problem = make_tensor(tensor, shape, seed);
        if (!problem && !tl_may_expand_to(stored_bytes, bytes += tensor->info.size))
            problem = TL_EXPANDS_TOO_FAR;
        if (problem)
            return TL_FAIL(error, TL_ERROR_FORMAT, "%s: tensor \"%s\": %s",
                           tl_show_string(assembly->base.source.path).text,
                           tl_show(tensor->info.name).text, problem);
        tensor->info.offset = tl_round_up(assembly->base.source.size, ALIGNMENT);
        assembly->base.source.size = tensor->info.offset + tensor->info.size;
        shape += tensor->info.rank;
    }
    return TL_OK;
}

tl_assembled_tensor *tl_assembly_seek(const tl_assembly *assembly, uint64_t offset) {
    size_t low = 0;
    for (size_t high = assembly->tensor_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        const tl_tensor_info *info = &assembly->tensors[middle].info;
        if (info->offset + info->size > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return &assembly->tensors[low];
}

void tl_assembly_free(tl_assembly *assembly) {
    if (!assembly)
        return;
    for (size_t i = 0; i < assembly->tile_count; i++)
        free(assembly->tiles[i].bytes);
    for (size_t i = 0; i < assembly->header_count; i++)
        tl_header_free(assembly->headers[i]);
    tl_listing_free(&assembly->allocations);
    free(assembly->headers);
    free(assembly->dimensions);
    free(assembly->tensors);
    free(assembly->tiles);
    free(assembly);
}
