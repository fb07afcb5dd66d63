#include "model/finish.h"

#include <tensorlift/checkpoints.h>
#include <tensorlift/state.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/ties.h"
#include "model/assembly_source.h"

#define LARGEST_WITH_STRIDES (48 * TL_MIB)

enum {
    SHOWN_KEYS = 12,
    SHOWN_REFUSALS = 3,
};

/* A conversion holds all of a tensor that has strides, unless that is in an assembly. Over a
 * network, the small reads that it would take there cost too much. */
static bool needs_assembly(const tl_shard *shard, const tl_tensor_info *tensor, bool is_row_major) {
    return tl_header_needs_assembly(shard->header, tensor) ||
           ((is_row_major || (tensor->size > LARGEST_WITH_STRIDES && !shard->info.on_network)) &&
            tl_header_strides(shard->header, tensor));
}

/* All of the model then goes through the assembly, since a load reads from one kind of source. */
static tl_status assemble_if_needed(tl_model *model, tl_text key, bool is_row_major,
                                    tl_error *error) {
    if (model->assembly || tl_model_is_viewable(model))
        return TL_OK;
    bool is_needed = false;
    uint64_t stored_bytes = 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->shard_count; i++)
        stored_bytes += model->shards[i].info.size;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const tl_tensor_info *tensor = model->tensors[i];
        if (!tl_take_key(&(tl_text){tensor->name.data, tensor->name.size}, key))
            continue;
        if (!tl_may_expand_to(stored_bytes, bytes += tensor->size))
            return TL_FAIL(error, TL_ERROR_FORMAT, "%s: tensor \"%s\": " TL_EXPANDS_TOO_FAR,
                           tl_show_string(model->path).text, tl_show(tensor->name).text);
        is_needed |= needs_assembly(&model->shards[tensor->shard], tensor, is_row_major);
    }
    if (!is_needed)
        return TL_OK;
    bool has_memory = (model->assembly = tl_assembly_create(model->path, model->shards));
    for (size_t i = 0; has_memory && i < model->tensor_count; i++) {
        const tl_tensor_info *tensor = model->tensors[i];
        if (tl_take_key(&(tl_text){tensor->name.data, tensor->name.size}, key))
            has_memory =
                tl_assembly_add(model->assembly, tl_tile_of(model->shards[tensor->shard].header,
                                                            tensor, tensor->shard, 0));
    }
    return has_memory ? tl_model_list_assembled(model, error) : tl_fail_memory(error);
}

static tl_text global_name_at(const void *globals, size_t position) {
    return ((const tl_global *)globals)[position].name;
}

static bool merge_refusals_and_globals(tl_model *model, tl_text key, bool *omits_metadata) {
    size_t refusals = 0;
    size_t globals = 0;
    for (size_t i = 0; tl_model_header(model, i); i++) {
        refusals += tl_model_header(model, i)->refusal_count;
        globals += tl_model_header(model, i)->global_count;
        *omits_metadata |= tl_model_header(model, i)->omits_metadata;
    }
    if (refusals + globals == 0)
        return true;
    model->refusals = tl_allocate(refusals, sizeof *model->refusals);
    model->globals = tl_allocate(globals, sizeof *model->globals);
    if (!model->refusals || !model->globals)
        return false;
    for (size_t i = 0; tl_model_header(model, i); i++) {
        const tl_header *header = tl_model_header(model, i);
        for (size_t k = 0; k < header->refusal_count; k++) {
            tl_refusal *refusal = &model->refusals[model->refusal_count];
            *refusal = header->refusals[k];
            model->refusal_count += tl_take_key(&refusal->name, key);
        }
        for (size_t k = 0; k < header->global_count; k++)
            model->globals[model->global_count++] = header->globals[k];
    }
    tl_names names;
    bool has_memory = tl_names_init_last_wins(&names, model->globals, &model->global_count,
                                              sizeof *model->globals, global_name_at);
    tl_names_free(&names);
    return has_memory;
}

static tl_status refuse_key(const tl_model *model, tl_text key, tl_error *error) {
    tl_error_set(error, TL_ERROR_NOT_FOUND, "%s: no tensor is below the key \"%s\"",
                 tl_show_string(model->path).text, tl_show(key).text);
    tl_text shown[SHOWN_KEYS];
    size_t count = 0;
    for (size_t i = 0; i < model->tensor_count && count < SHOWN_KEYS; i++) {
        tl_text first = model->tensors[i]->name;
        first.size = strcspn(first.data, ".");
        size_t at = 0;
        while (at < count && !tl_text_equal(shown[at], first))
            at++;
        if (at == count)
            tl_error_append(error, "%s\"%s\"", count > 0 ? ", " : "; the names start with ",
                            tl_show(shown[count] = first).text);
        count += at == count;
    }
    return TL_ERROR_NOT_FOUND;
}

static bool describes_whole_state(tl_text key) {
    return tl_text_equal(key, TL_LITERAL(TL_TIES_KEY)) ||
           tl_text_equal(key, TL_LITERAL(TL_STEP_KEY));
}

/* Only the metadata of PyTorch's files has paths as its keys. */
static void select_metadata(tl_model *model, tl_text key) {
    size_t kept = 0;
    for (size_t i = 0; i < model->metadata_count; i++) {
        model->metadata[kept] = model->metadata[i];
        tl_text *name = &model->metadata[kept].key;
        kept += tl_model_is_pytorch(model) ? tl_take_key(name, key) : !describes_whole_state(*name);
    }
    if (kept == 0 && model->metadata_count > 0) {
        free(model->metadata);
        model->metadata = NULL;
    }
    model->metadata_count = kept;
}

/* A tensor that is stored outside the key may be tied to a name below it. */
static tl_status rename_tied(tl_model *model, tl_text key, tl_error *error) {
    const tl_metadata *ties = tl_model_find_metadata(model, TL_LITERAL(TL_TIES_KEY));
    if (!ties)
        return TL_OK;
    if (!(model->tied_names = tl_allocate(ties->value.size + TL_JSON_PADDING, 1)))
        return tl_fail_memory(error);
    tl_json json;
    tl_json_init(&json, memcpy(model->tied_names, ties->value.data, ties->value.size),
                 ties->value.size);
    tl_json_enter_array(&json);
    for (tl_text stored = {0}, below = {0}; tl_next_tie(&json, key, &stored, &below);) {
        size_t position = tl_names_find(model->names, stored);
        if (position != TL_NO_POSITION)
            model->renamed[position].info.name = below;
    }
    return tl_json_finish(&json) ? TL_OK
                                 : TL_FAIL(error, TL_ERROR_FORMAT,
                                           "%s: the metadata " TL_TIES_KEY " is malformed: %s",
                                           tl_show_string(model->path).text, json.problem);
}

static tl_status select_tensors(tl_model *model, tl_text key, tl_error *error) {
    if (!(model->renamed = tl_allocate(model->tensor_count, sizeof *model->renamed)))
        return tl_fail_memory(error);
    for (size_t i = 0; i < model->tensor_count; i++)
        model->renamed[i] = (tl_renamed_tensor){*model->tensors[i], model->tensors[i]};
    tl_status status = rename_tied(model, key, error);
    if (status != TL_OK)
        return status;
    size_t count = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        model->renamed[count] = model->renamed[i];
        count += tl_take_key(&model->renamed[count].info.name, key);
    }
    if (count + model->refusal_count == 0)
        return refuse_key(model, key, error);
    model->bytes = 0;
    for (model->tensor_count = 0; model->tensor_count < count; model->tensor_count++) {
        model->tensors[model->tensor_count] = &model->renamed[model->tensor_count].info;
        model->bytes += model->tensors[model->tensor_count]->size;
    }
    select_metadata(model, key);
    return tl_model_index_names(model, error);
}

static void warn_of_refusals(const tl_model *model, tl_warner warner) {
    tl_error warning;
    tl_error_set(&warning, TL_OK, "%s: %zu tensor%s left out", tl_show_string(model->path).text,
                 model->refusal_count, model->refusal_count == 1 ? " is" : "s are");
    for (size_t i = 0; i < tl_min(model->refusal_count, SHOWN_REFUSALS); i++)
        tl_error_append(&warning, "%s \"%s\" (%s)",
                        i > 0                                   ? ","
                        : model->refusal_count > SHOWN_REFUSALS ? ", such as"
                                                                : ":",
                        tl_show(model->refusals[i].name).text, model->refusals[i].reason);
    tl_warn(warner, "%s", warning.message);
}

tl_status tl_model_finish(tl_model *model, tl_text key, bool is_row_major, tl_warner warner,
                          tl_error *error) {
    bool omits_metadata = false;
    tl_status status = assemble_if_needed(model, key, is_row_major, error);
    if (status == TL_OK && !merge_refusals_and_globals(model, key, &omits_metadata))
        status = tl_fail_memory(error);
    if (status == TL_OK && key.size > 0)
        status = select_tensors(model, key, error);
    if (status == TL_OK && model->refusal_count > 0)
        warn_of_refusals(model, warner);
    if (status == TL_OK && omits_metadata)
        tl_warn(warner,
                "%s: some plain values are too many or too long for the metadata, and are left out",
                tl_show_string(model->path).text);
    return status;
}
