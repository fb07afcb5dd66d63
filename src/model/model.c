#include "model/model.h"

#include <fnmatch.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/header.h"
#include "net/endpoint.h"
#include "net/http/session.h"

static tl_text tensor_name_at(const void *tensors, size_t position) {
    return ((const tl_tensor_info *const *)tensors)[position]->name;
}

const tl_header *tl_model_header(const tl_model *model, size_t number) {
    if (number < model->shard_count)
        return model->shards[number].header;
    number -= model->shard_count;
    size_t in_assembly = model->assembly ? model->assembly->header_count : 0;
    return number < in_assembly    ? model->assembly->headers[number]
           : number == in_assembly ? model->index.header
                                   : NULL;
}

bool tl_model_is_pytorch(const tl_model *model) {
    bool is_pytorch = false;
    for (size_t i = 0; !is_pytorch && tl_model_header(model, i); i++)
        is_pytorch = tl_model_header(model, i)->is_pytorch;
    return is_pytorch;
}

static bool merge_metadata(tl_model *model) {
    size_t count = 0;
    bool present = false;
    for (size_t i = 0; tl_model_header(model, i); i++) {
        count += tl_model_header(model, i)->metadata_count;
        present |= tl_model_header(model, i)->metadata != NULL;
    }
    if (!present)
        return true;
    tl_names keys;
    model->metadata = tl_allocate(count, sizeof *model->metadata);
    if (!model->metadata || !tl_names_init(&keys, count, tl_metadata_key_at, model->metadata))
        return false;
    for (size_t i = 0; tl_model_header(model, i); i++) {
        const tl_header *header = tl_model_header(model, i);
        for (size_t k = 0; header->metadata && k < header->metadata_count; k++) {
            model->metadata[model->metadata_count] = header->metadata[k];
            if (tl_names_add(&keys, model->metadata_count) == model->metadata_count)
                model->metadata_count++;
        }
    }
    tl_names_free(&keys);
    return true;
}

/* Fills in the tensors of all shards, whatever their names, and the metadata. */
static tl_status gather(tl_model *model, tl_error *error) {
    size_t count = 0;
    for (size_t i = 0; i < model->shard_count; i++)
        count += model->shards[i].header->tensor_count;
    model->tensors = tl_allocate(count, sizeof(const tl_tensor_info *));
    model->sources = tl_allocate(model->shard_count, sizeof(tl_source *));
    if (!model->tensors || !model->sources || !merge_metadata(model))
        return tl_fail_memory(error);
    for (size_t i = 0; i < model->shard_count; i++) {
        model->sources[i] = model->shards[i].source;
        const tl_header *header = model->shards[i].header;
        for (size_t k = 0; k < header->tensor_count; k++) {
            model->tensors[model->tensor_count++] = &header->tensors[k];
            model->bytes += header->tensors[k].size;
        }
    }
    return TL_OK;
}

tl_status tl_model_index_names(tl_model *model, tl_error *error) {
    tl_names_free(&model->own_names);
    model->own_names = (tl_names){0};
    if (!model->assembly && !model->renamed && !model->patching && model->shard_count == 1 &&
        model->tensor_count == model->shards[0].header->tensor_count) {
        model->names = &model->shards[0].header->names;
        return TL_OK;
    }
    model->names = &model->own_names;
    if (!tl_names_init(&model->own_names, model->tensor_count, tensor_name_at, model->tensors))
        return tl_fail_memory(error);
    for (size_t i = 0; i < model->tensor_count; i++) {
        const tl_tensor_info *first = model->tensors[tl_names_add(&model->own_names, i)];
        if (first != model->tensors[i])
            return TL_FAIL(error, TL_ERROR_FORMAT,
                           "%s: the files are not one model, since tensor \"%s\" is in both %s "
                           "and %s",
                           tl_show_string(model->path).text, tl_show(first->name).text,
                           tl_show_string(model->shards[first->shard].info.name).text,
                           tl_show_string(model->shards[model->tensors[i]->shard].info.name).text);
    }
    return TL_OK;
}

tl_status tl_model_list_all(tl_model *model, tl_error *error) {
    tl_status status = gather(model, error);
    return status == TL_OK ? tl_model_index_names(model, error) : status;
}

tl_status tl_model_list_assembled(tl_model *model, tl_error *error) {
    const tl_assembly *assembly = model->assembly;
    tl_status status = tl_assembly_finish(model->assembly, model->shard_count, error);
    if (status == TL_OK && !model->tensors)
        status = gather(model, error);
    if (status != TL_OK)
        return status;
    free(model->tensors);
    model->tensor_count = model->bytes = 0;
    if (!(model->tensors = tl_allocate(assembly->tensor_count, sizeof(const tl_tensor_info *))))
        return tl_fail_memory(error);
    for (size_t i = 0; i < assembly->tensor_count; i++) {
        model->tensors[model->tensor_count++] = &assembly->tensors[i].info;
        model->bytes += assembly->tensors[i].info.size;
    }
    return tl_model_index_names(model, error);
}

static bool has_tensor(const tl_header *header, tl_text name) {
    bool has = tl_header_find(header, name);
    for (size_t i = 0; !has && i < header->refusal_count; i++)
        has = tl_text_equal(header->refusals[i].name, name);
    return has;
}

tl_status tl_model_list_indexed(tl_model *model, const tl_index *index, const char *index_path,
                                tl_error *error) {
    for (size_t i = 0; i < index->entry_count; i++) {
        const tl_index_entry *entry = &index->entries[i];
        if (!has_tensor(model->shards[entry->file].header, entry->name))
            return TL_FAIL(error, TL_ERROR_FORMAT,
                           "%s: the index puts tensor \"%s\" in %s, which does not have it",
                           tl_show_string(index_path).text, tl_show(entry->name).text,
                           tl_show_string(index->files[entry->file]).text);
    }
    tl_status status = gather(model, error);
    if (status != TL_OK)
        return status;

    /* A stale copy in another shard, or a tensor that the index omits, is not part of the model. */
    size_t kept = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const tl_tensor_info *tensor = model->tensors[i];
        size_t listed = tl_names_find(&index->names, tensor->name);
        if (listed != TL_NO_POSITION && index->entries[listed].file == tensor->shard)
            model->tensors[kept++] = tensor;
        else
            model->bytes -= tensor->size;
    }
    model->tensor_count = kept;
    return tl_model_index_names(model, error);
}

const tl_tensor_info *tl_model_find_omitted(const tl_model *model, size_t *count) {
    const tl_tensor_info *first = NULL;
    *count = 0;
    for (size_t i = 0;
         model->index.path && !model->renamed && !model->patching && i < model->shard_count; i++) {
        const tl_header *header = model->shards[i].header;
        for (size_t k = 0; k < header->tensor_count; k++) {
            if (!tl_model_find(model, header->tensors[k].name) && (*count)++ == 0)
                first = &header->tensors[k];
        }
    }
    return first;
}

tl_status tl_model_check_refusals(const tl_model *model, tl_text pattern, tl_error *error) {
    char text[TL_KIB];
    bool may_be_pattern = model->refusal_count > 0 && tl_copy_text(text, sizeof text, pattern);
    for (size_t i = 0; i < model->refusal_count; i++) {
        const tl_refusal *refusal = &model->refusals[i];
        if (tl_text_equal(refusal->name, pattern) ||
            (may_be_pattern && fnmatch(text, refusal->name.data, 0) == 0))
            return TL_FAIL(error, TL_ERROR_FORMAT, "tensor \"%s\" cannot be read: %s",
                           tl_show(refusal->name).text, refusal->reason);
    }
    return TL_OK;
}

static tl_typed_name look_up(const void *model, tl_text name) {
    const tl_tensor_info *tensor = tl_model_find(model, name);
    return tensor ? (tl_typed_name){tensor->name, tensor->dtype} : (tl_typed_name){0};
}

tl_tensor_lookup tl_model_lookup(const tl_model *model) {
    if (model->has_extensions == 0) {
        bool has_any = false;
        for (size_t i = 0; !has_any && i < model->tensor_count; i++)
            has_any = tl_extends_packed_name(model->tensors[i]->name);
        ((tl_model *)model)->has_extensions = has_any ? 1 : -1;
    }
    return (tl_tensor_lookup){look_up, model, model->has_extensions < 0};
}

static tl_quantised classify(const tl_model *model, const tl_tensor_info *tensor) {
    return tensor ? tl_quantised_classify((tl_typed_name){tensor->name, tensor->dtype},
                                          tl_model_lookup(model))
                  : (tl_quantised){0};
}

/* MXFP4 stores its scales as bytes too, which stand for exponents. */
bool tl_model_holds_codes(const tl_model *model, const tl_tensor_info *tensor) {
    tl_quantised found = classify(model, tensor);
    if (found.role == TL_QUANTISED_SCALE)
        return found.partner.dtype && tensor->dtype == TL_DTYPE_U8;
    return found.role == TL_QUANTISED_PACKED ||
           (found.role == TL_QUANTISED_WEIGHT && tl_dtype_bits(tensor->dtype) <= 8 &&
            tensor->dtype != TL_DTYPE_BOOL);
}

bool tl_model_holds_scale(const tl_model *model, const tl_tensor_info *tensor) {
    return classify(model, tensor).role == TL_QUANTISED_SCALE;
}

bool tl_model_is_viewable(const tl_model *model) {
    bool is_viewable = !model->assembly && !model->patching;
    for (size_t i = 0; i < model->shard_count; i++)
        is_viewable &= !model->shards[i].header->has_strides;
    return is_viewable;
}

const tl_global *tl_model_globals(const tl_model *model, size_t *count) {
    *count = model->global_count;
    return model->globals;
}

tl_status tl_model_map_shard(const tl_model *model, size_t index, tl_buffer **buffer,
                             tl_error *error) {
    if (!model || !buffer || index >= model->shard_count)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "this needs a model, a shard of it and an output");
    *buffer = NULL;
    const tl_source *source = model->shards[index].source;
    return tl_source_map(source, 0, source->size, false, buffer, error);
}

bool tl_model_is_cached(const tl_model *model) {
    bool is_cached = model->kind->is_cached;
    for (size_t i = 0; is_cached && i < model->shard_count; i++)
        is_cached = model->kind->is_cached(model->sources[i]);
    return is_cached;
}

tl_model *tl_model_retain(const tl_model *model) {
    /* What changes in a model is atomic. */
    tl_model *shared = (tl_model *)model;
    shared->references++;
    return shared;
}

tl_model *tl_model_use(const tl_model *model) {
    tl_model *shared = tl_model_retain(model);
    shared->users++;
    return shared;
}

void tl_model_clear(tl_model *model) {
    if (model->patching)
        model->patching->destroy(model->patching);
    tl_assembly_free(model->assembly);
    free(model->renamed);
    free(model->tied_names);
    free(model->refusals);
    free(model->globals);
    for (size_t i = 0; i < model->shard_count; i++) {
        if (model->borrows_sources)
            model->shards[i].source = NULL;
        tl_shard_free(&model->shards[i]);
    }
    tl_shard_free(&model->index);
    tl_names_free(&model->own_names);
    free(model->metadata);
    free(model->tensors);
    free(model->sources);
    free(model->shards);
    *model = (tl_model){model->references, model->users,           model->path,
                        model->kind,       model->endpoint,        model->shard_endpoint,
                        model->folder,     model->is_folder,       model->name,
                        model->components, model->component_count, .original = model->original};
}

// NOLINTNEXTLINE(misc-no-recursion): a component has no components.
static void end_use(tl_model *model) {
    if (--model->users > 0)
        return;
    for (size_t i = 0; !model->borrows_sources && i < model->shard_count; i++)
        tl_source_close(model->shards[i].source, false);
    for (size_t i = 0; i < model->component_count; i++)
        end_use(model->components[i]);
    tl_endpoint_close_connections(model->endpoint);
    tl_endpoint_close_connections(model->shard_endpoint);
}

// NOLINTNEXTLINE(misc-no-recursion): an original has no original.
void tl_model_close(tl_model *model) {
    if (!model)
        return;
    end_use(model);
    tl_model_release(model);
}

// NOLINTNEXTLINE(misc-no-recursion): as above.
void tl_model_release(tl_model *model) {
    if (--model->references > 0)
        return;
    tl_model_clear(model);
    tl_model_close(model->original);
    tl_endpoint_release(model->endpoint);
    tl_endpoint_release(model->shard_endpoint);
    for (size_t i = 0; i < model->component_count; i++)
        tl_model_release(model->components[i]);
    free(model->components);
    free(model->name);
    free(model->folder);
    free(model->path);
    free(model);
}

const char *tl_model_path(const tl_model *model) {
    return model->path;
}

uint64_t tl_model_version(const tl_model *model) {
    return model->version;
}

size_t tl_model_tensor_count(const tl_model *model) {
    return model->tensor_count;
}

const tl_tensor_info *tl_model_tensor(const tl_model *model, size_t index) {
    return index < model->tensor_count ? model->tensors[index] : NULL;
}

const tl_tensor_info *tl_model_find(const tl_model *model, tl_text name) {
    return tl_model_tensor(model, tl_names_find(model->names, name));
}

size_t tl_model_shard_count(const tl_model *model) {
    return model->shard_count;
}

const tl_shard_info *tl_model_shard(const tl_model *model, size_t index) {
    return index < model->shard_count ? &model->shards[index].info : NULL;
}

size_t tl_model_component_count(const tl_model *model) {
    return model->component_count;
}

const tl_model *tl_model_component(const tl_model *model, size_t index) {
    return index < model->component_count ? model->components[index] : NULL;
}

const char *tl_model_component_name(const tl_model *model, size_t index) {
    return index < model->component_count ? model->components[index]->name : NULL;
}

size_t tl_model_part_count(const tl_model *model) {
    return model->component_count + (model->shard_count > 0);
}

const tl_model *tl_model_part(const tl_model *model, size_t index) {
    return index < model->component_count ? model->components[index] : model;
}

const char *tl_model_part_prefix(const tl_model *model, const tl_model *part) {
    return part->folder + strlen(model->folder);
}

const tl_metadata *tl_model_metadata(const tl_model *model, size_t *count) {
    *count = model->metadata_count;
    return model->metadata;
}

const tl_metadata *tl_model_find_metadata(const tl_model *model, tl_text key) {
    for (size_t i = 0; i < model->metadata_count; i++) {
        if (tl_text_equal(model->metadata[i].key, key))
            return &model->metadata[i];
    }
    return NULL;
}

/* Threads that get here together all parse, and the first to finish wins. No lock, so no trouble
 * in a forked child. */
tl_status tl_model_find_checksums(const tl_model *model, const tl_tensor_info *tensor,
                                  uint64_t *block_size, const uint32_t **crcs, tl_error *error) {
    tl_shard *shard = &model->shards[tensor->shard];
    tl_checksums *known = shard->checksums;
    tl_checksums *parsed = NULL;
    tl_status status = known ? TL_OK : tl_checksums_parse(shard->header, &parsed, error);
    if (parsed && !atomic_compare_exchange_strong(&shard->checksums, &known, parsed))
        free(parsed);
    known = shard->checksums;
    *block_size = known ? known->block_size : 0;
    *crcs = *block_size ? known->tensors[tl_model_original(model, tensor) - shard->header->tensors]
                        : NULL;
    return status;
}

tl_status tl_model_require_files(const tl_model *model, const char *job, tl_error *error) {
    if (!model->patching && !model->version)
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                   "%s: %s takes a model's own files, and this one is published or has deltas; "
                   "`tensorlift convert` makes files of it",
                   tl_show_string(model->path).text, job);
}
