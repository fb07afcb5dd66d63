#include "delta/patched.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/header.h"
#include "patch/identity.h"
#include "source/computed.h"

/* What a model owns for its deltas. */
typedef struct patching {
    tl_patching base;
    size_t count; /* Of the tensors. */
    tl_delta **deltas;
    size_t delta_count;
    size_t delta_capacity;
    tl_source *zeros; /* What new tensors are read from, before their blocks fill them. */
} patching;

static void free_tensors(tl_patched_tensor *tensors, size_t count) {
    for (size_t i = 0; tensors && i < count; i++)
        free(tensors[i].patches);
    free(tensors);
}

static void destroy(tl_patching *base) {
    patching *patching = (struct patching *)base;
    free_tensors(base->tensors, patching->count);
    for (size_t i = 0; i < patching->delta_count; i++)
        tl_delta_close(patching->deltas[i]);
    tl_source_free(patching->zeros);
    free(patching->deltas);
    free(patching);
}

/* `*is_known` stays false for a tensor with no checksum in its header. */
static tl_status find_crc(const tl_model *model, const tl_tensor_info *tensor, bool *is_known,
                          uint32_t *crc, tl_error *error) {
    const tl_patched_tensor *patched = tl_model_patched(model, tensor);
    *is_known = patched;
    *crc = patched ? patched->crc : 0;
    if (patched || model->assembly)
        return TL_OK;
    uint64_t block_size = 0;
    const uint32_t *crcs = NULL;
    tl_status status = tl_model_find_checksums(model, tensor, &block_size, &crcs, error);
    if ((*is_known = status == TL_OK && crcs))
        *crc = tl_join_block_crcs(crcs, block_size, tensor->size);
    return status;
}

tl_status tl_model_identify(const tl_model *model, tl_content_id *id, tl_error *error) {
    tl_summed_tensor *tensors = tl_allocate(model->tensor_count, sizeof *tensors);
    tl_status status = tensors ? TL_OK : tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < model->tensor_count; i++) {
        bool is_known = false;
        tensors[i].info = *model->tensors[i];
        status = find_crc(model, model->tensors[i], &is_known, &tensors[i].crc, error);
        if (status == TL_OK && !is_known)
            status = TL_FAIL(error, TL_ERROR_FORMAT, "%s: tensor \"%s\" has no checksum",
                             tl_show_string(model->path).text, tl_show(tensors[i].info.name).text);
    }
    if (status == TL_OK)
        status = tl_identify_content(tensors, model->tensor_count, id, error);
    free(tensors);
    return status;
}

static tl_status check_base(const tl_model *model, const tl_delta *delta, tl_error *error) {
    for (size_t i = 0; i < model->tensor_count; i++) {
        const tl_tensor_info *tensor = model->tensors[i];
        const tl_delta_tensor *wanted = tl_delta_find(delta, tensor->name);
        bool is_known = false;
        uint32_t crc = 0;
        tl_status status = find_crc(model, tensor, &is_known, &crc, error);
        if (status != TL_OK)
            return status;
        const char *problem = !wanted || !wanted->base ? "is not in the base"
                              : !tl_has_same_layout(tensor, wanted->base)
                                  ? "has another dtype or shape"
                              : is_known && crc != wanted->base_crc ? "has other values"
                                                                    : NULL;
        if (problem)
            return tl_refuse_base(delta, tensor->name, is_known ? &crc : NULL, problem, error);
    }
    for (size_t i = 0; i < delta->index.count; i++) {
        const tl_delta_tensor *wanted = tl_delta_get(delta, i);
        if (wanted->base && !tl_model_find(model, wanted->name))
            return tl_refuse_base(delta, wanted->name, NULL, "is missing", error);
    }
    return TL_OK;
}

static bool add_patches(tl_patched_tensor *tensor, const tl_patched_tensor *earlier,
                        const tl_delta_entry *entry) {
    size_t count = earlier ? earlier->patch_count : 0;
    tensor->crc = entry->tensor.result_crc;
    tensor->patch_count = count + entry->patch_count;
    tensor->patches = tl_allocate(tensor->patch_count, sizeof *tensor->patches);
    for (size_t i = 0; tensor->patches && i < tensor->patch_count; i++)
        tensor->patches[i] = i < count ? earlier->patches[i] : entry->patches[i - count];
    return tensor->patches;
}

static tl_patched_tensor carry_over(const tl_model *model, const tl_tensor_info *tensor,
                                    const tl_delta_entry *entry) {
    const tl_patched_tensor *earlier = tl_model_patched(model, tensor);
    tl_stored_tensor stored = tl_model_locate(model, tensor);
    return earlier ? *earlier
                   : (tl_patched_tensor){*tensor, stored.source, stored.offset,
                                         .stored_crcs = entry->base_crcs};
}

static tl_patched_tensor create_new(const tl_model *model, tl_source *zeros,
                                    const tl_delta_entry *entry) {
    tl_patched_tensor tensor = {entry->result, zeros, .offset = zeros->size};
    tensor.info.shard = (uint32_t)model->shard_count - 1;
    tensor.info.offset = zeros->size;
    zeros->size = tl_round_up(zeros->size + entry->result.size, sizeof(uint64_t));
    return tensor;
}

/* Makes the first `count` of them the model's. */
static tl_status list(tl_model *model, size_t count, tl_error *error) {
    free(model->tensors);
    model->tensor_count = model->bytes = 0;
    if (!(model->tensors = tl_allocate(count, sizeof(const tl_tensor_info *))))
        return tl_fail_memory(error);
    for (; model->tensor_count < count; model->tensor_count++) {
        model->tensors[model->tensor_count] = &model->patching->tensors[model->tensor_count].info;
        model->bytes += model->tensors[model->tensor_count]->size;
    }
    return tl_model_index_names(model, error);
}

/* The tensors that are read from the files keep their order, and the new ones follow. */
static tl_status replace_tensors(tl_model *model, patching *patching, const tl_delta *delta,
                                 tl_error *error) {
    tl_patched_tensor *tensors = tl_allocate_zeroed(delta->index.count, sizeof *tensors);
    size_t count = 0;
    bool works = tensors;
    for (size_t i = 0; works && i < model->tensor_count; i++) {
        const tl_tensor_info *tensor = model->tensors[i];
        const tl_delta_entry *entry = tl_delta_index_find(&delta->index, tensor->name);
        if (!entry->tensor.result || entry->tensor.is_new)
            continue;
        tensors[count] = carry_over(model, tensor, entry);
        works = add_patches(&tensors[count++], tl_model_patched(model, tensor), entry);
    }
    for (size_t i = 0; works && i < delta->index.count; i++) {
        const tl_delta_entry *entry = delta->index.entries[i];
        if (!entry->tensor.is_new)
            continue;
        tensors[count] = create_new(model, patching->zeros, entry);
        works = add_patches(&tensors[count++], NULL, entry);
    }
    if (!works) {
        free_tensors(tensors, count);
        return tl_fail_memory(error);
    }
    free_tensors(patching->base.tensors, patching->count);
    patching->base.tensors = tensors;
    patching->count = count;
    return list(model, count, error);
}

static patching *adopt(tl_model *model, tl_delta *delta) {
    patching *found = (patching *)model->patching;
    if (!found && (found = tl_allocate_zeroed(1, sizeof *found))) {
        found->base.destroy = destroy;
        found->zeros = tl_zeros_create(model->path);
        model->patching = &found->base;
    }
    if (!found || !found->zeros)
        return NULL;
    tl_delta **deltas = found->delta_count < found->delta_capacity
                            ? found->deltas
                            : tl_grow(found->deltas, &found->delta_capacity, sizeof(tl_delta *));
    if (!deltas)
        return NULL;
    found->deltas = deltas;
    deltas[found->delta_count++] = delta;
    return found;
}

tl_status tl_model_patch(tl_model *model, tl_delta *delta, tl_error *error) {
    tl_status status =
        model->shard_count > 0
            ? check_base(model, delta, error)
            : TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: a delta is for one of a pipeline's components",
                      tl_show_string(model->path).text);
    patching *patching = status == TL_OK ? adopt(model, delta) : NULL;
    if (patching)
        return replace_tensors(model, patching, delta, error);
    tl_delta_close(delta);
    return status == TL_OK ? tl_fail_memory(error) : status;
}

tl_status tl_model_select_patched(tl_model *model, tl_text key, tl_error *error) {
    tl_patched_tensor *tensors = model->patching->tensors;
    size_t count = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        tl_patched_tensor tensor = tensors[i];
        if (!tl_take_key(&tensor.info.name, key))
            continue;
        tensors[i] = tensors[count];
        tensors[count++] = tensor;
    }
    return count > 0 ? list(model, count, error)
                     : TL_FAIL(error, TL_ERROR_NOT_FOUND, "%s: no tensor is below the key \"%s\"",
                               tl_show_string(model->path).text, tl_show(key).text);
}
