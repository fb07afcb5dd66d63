#include "model/distributed.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"
#include "model/assembly_source.h"
#include "os/thread_group.h"

#define SHARDING_KEY "DCP_SHARDING_INFO"
#define MOST_OBJECT_TEXT (256 * TL_MIB) /* Each header has limits of its own, but they add up. */

enum {
    THREADS = 8
};

typedef struct objects {
    const tl_model *model;
    const tl_dcp_blob **blobs; /* Each gets the header of the same number in the assembly. */
    tl_canceller *canceller;
    _Atomic uint64_t spent;
} objects;

static tl_status read_object(void *context, size_t number, tl_error *error) {
    objects *objects = context;
    const tl_dcp_blob *blob = objects->blobs[number];
    tl_header **header = &objects->model->assembly->headers[number];
    tl_status status =
        tl_shard_read_blob(&objects->model->shards[blob->file], blob->offset, blob->size,
                           blob->name, tl_cancel_check_of(objects->canceller), header, error);
    if (status != TL_OK)
        return status;
    objects->spent += (*header)->text_size + (*header)->tensor_count * sizeof(tl_tile);
    if (objects->spent > MOST_OBJECT_TEXT)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "%s: its objects have names and values over the limit of 256 MiB",
                       tl_show_string(objects->model->path).text);
    return status;
}

/* Blobs that share bytes would let a small checkpoint take any time to open. */
static tl_status check_extents(const tl_model *model, const tl_dcp *dcp, tl_error *error) {
    uint64_t room = 0;
    for (size_t i = 0; i < model->shard_count; i++)
        room += model->shards[i].info.size;
    for (const tl_dcp_blob *blob = dcp->blobs; blob < dcp->blobs + dcp->blob_count; blob++) {
        const tl_shard *shard = &model->shards[blob->file];
        if (blob->offset > shard->info.size || blob->size > shard->info.size - blob->offset)
            return TL_FAIL(error, TL_ERROR_FORMAT,
                           "%s: truncated: the file ends before \"%s\" does; copy or save it again",
                           tl_show_string(shard->path).text, tl_show(blob->name).text);
        if (blob->size > room || (blob->size == 0 && !blob->dtype))
            return TL_FAIL(error, TL_ERROR_FORMAT, "%s: item \"%s\" has no bytes of its own",
                           tl_show_string(shard->path).text, tl_show(blob->name).text);
        room -= blob->size;
    }
    return TL_OK;
}

static tl_status add_blobs(tl_model *model, const tl_dcp *dcp, tl_text key, objects *objects,
                           tl_error *error) {
    tl_assembly *assembly = model->assembly;
    bool has_memory = true;
    for (const tl_dcp_blob *blob = dcp->blobs; blob < dcp->blobs + dcp->blob_count; blob++) {
        if (blob->dtype)
            has_memory &= tl_assembly_add(assembly, tl_tile_of_blob(blob));
        else if (tl_meets_key(blob->name, key))
            objects->blobs[assembly->header_count++] = blob;
    }
    tl_status status = tl_run_tasks(&(tl_tasks){read_object, objects, assembly->header_count,
                                                THREADS, .canceller = objects->canceller},
                                    error);
    for (size_t i = 0; status == TL_OK && i < assembly->header_count; i++) {
        const tl_header *header = assembly->headers[i];
        for (size_t k = 0; k < header->tensor_count; k++)
            has_memory &= tl_assembly_add(assembly, tl_tile_of(header, &header->tensors[k],
                                                               objects->blobs[i]->file,
                                                               objects->blobs[i]->offset));
    }
    return status != TL_OK || has_memory ? status : tl_fail_memory(error);
}

tl_status tl_model_list_dcp(tl_model *model, const tl_dcp *dcp, tl_shard_options options,
                            tl_canceller *canceller, tl_error *error) {
    tl_status status = check_extents(model, dcp, error);
    if (status != TL_OK)
        return status;
    objects objects = {model, tl_allocate(dcp->blob_count, sizeof(tl_dcp_blob *)),
                       .canceller = canceller};
    if ((model->assembly = tl_assembly_create(model->path, model->shards)))
        model->assembly->headers = tl_allocate_zeroed(dcp->blob_count, sizeof(tl_header *));
    status = objects.blobs && model->assembly && model->assembly->headers
                 ? add_blobs(model, dcp, options.key, &objects, error)
                 : tl_fail_memory(error);
    free(objects.blobs);
    return status == TL_OK ? tl_model_list_assembled(model, error) : status;
}

/* Takes the keys that speak of this one file out of its metadata, and returns the sharding. */
static tl_text take_sharding(tl_header *header) {
    tl_text sharding = {0};
    size_t kept = 0;
    for (size_t i = 0; i < header->metadata_count; i++) {
        tl_metadata entry = header->metadata[i];
        if (tl_text_equal(entry.key, TL_LITERAL(SHARDING_KEY)))
            sharding = entry.value;
        else if (!tl_text_equal(entry.key, TL_LITERAL("DCP_VERSION")))
            header->metadata[kept++] = entry;
    }
    header->metadata_count = kept;
    return sharding;
}

/* {"saved_offsets": [0, 128]} */
static bool read_start(tl_json *json, uint64_t *start, size_t rank) {
    size_t count = SIZE_MAX;
    tl_json_enter_object(json);
    for (tl_text key; tl_json_next_member(json, &key);) {
        if (!tl_text_equal(key, TL_LITERAL("saved_offsets"))) {
            tl_json_skip(json);
            continue;
        }
        tl_json_enter_array(json);
        for (count = 0; tl_json_next_element(json); count++) {
            if (count == rank || !tl_json_unsigned(json, &start[count]))
                return false;
        }
    }
    return count == rank;
}

/* `tiles` are the header's tensors. */
static bool read_starts(tl_json *json, const tl_header *header, tl_tile *tiles, uint64_t *starts) {
    size_t found = 0;
    tl_json_enter_object(json);
    for (tl_text name; tl_json_next_member(json, &name);) {
        size_t at = tl_names_find(&header->names, name);
        if (at == TL_NO_POSITION) {
            tl_json_skip(json);
            continue;
        }
        if (tiles[at].start || !read_start(json, starts, tiles[at].rank))
            return false;
        tiles[at].start = starts;
        starts += tiles[at].rank;
        found++;
    }
    return tl_json_finish(json) && found == header->tensor_count;
}

static tl_status add_shard(tl_assembly *assembly, uint32_t number, tl_error *error) {
    const tl_shard *shard = &assembly->shards[number];
    tl_header *header = shard->header;
    size_t first = assembly->tile_count;
    size_t dimensions = 0;
    for (const tl_tensor_info *each = header->tensors;
         each < header->tensors + header->tensor_count; each++) {
        dimensions += each->rank;
        if (!tl_assembly_add(assembly, tl_tile_of(header, each, number, 0)))
            return tl_fail_memory(error);
    }
    tl_text sharding = take_sharding(header);
    if (!sharding.data || header->tensor_count == 0)
        return TL_OK;
    uint64_t *starts = tl_allocate(dimensions, sizeof *starts);
    char *text = tl_listing_adopt(&assembly->allocations, (char *)starts)
                     ? tl_allocate(sharding.size + TL_JSON_PADDING, 1)
                     : NULL;
    if (!text)
        return tl_fail_memory(error);
    tl_json json;
    tl_json_init(&json, memcpy(text, sharding.data, sharding.size), sharding.size);
    bool is_sound = read_starts(&json, header, assembly->tiles + first, starts);
    free(text);
    return is_sound ? TL_OK
                    : TL_FAIL(error, TL_ERROR_FORMAT,
                              "%s: its " SHARDING_KEY " does not say where each tensor starts",
                              tl_show_string(shard->path).text);
}

tl_status tl_model_list_dcp_shards(tl_model *model, tl_error *error) {
    model->assembly = tl_assembly_create(model->path, model->shards);
    tl_status status = model->assembly ? TL_OK : tl_fail_memory(error);
    for (uint32_t i = 0; status == TL_OK && i < model->shard_count; i++)
        status = add_shard(model->assembly, i, error);
    return status == TL_OK ? tl_model_list_assembled(model, error) : status;
}
