#include "delta/delta.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "model/model.h"
#include "os/machine.h"
#include "os/thread_group.h"
#include "patch/identity.h"

/* Below this size a copy is cheap, and is safe from a writer that cuts the file short. */
#define WORTH_MAPPING (4 * TL_MIB)

enum {
    MOST_EXPANSION = 8 /* Of what is kept decompressed, over the size of the files. */
};

tl_model_options tl_callbacks_of(const tl_model_options *options) {
    tl_model_options callbacks = *options;
    callbacks.struct_size = sizeof callbacks;
    callbacks.lenient = callbacks.components = false;
    callbacks.hold_files = callbacks.safetensors_only = true;
    callbacks.variant = callbacks.key = NULL;
    callbacks.deltas = NULL;
    callbacks.delta_count = callbacks.version = 0;
    return callbacks;
}

void tl_delta_close(tl_delta *delta) {
    if (!delta)
        return;
    for (size_t i = 0; i < delta->file_count; i++)
        tl_tensors_free(delta->files[i]);
    tl_delta_index_free(&delta->index);
    free(delta->planes);
    free(delta->files);
    free((char *)delta->info.path);
    free(delta);
}

static tl_status check_kind(const tl_model *model, tl_error *error) {
    const tl_metadata *mark = tl_model_find_metadata(model, TL_LITERAL(TL_DELTA_KEY));
    tl_shown path = tl_show_string(model->path);
    if (!mark)
        return TL_FAIL(error, TL_ERROR_FORMAT, "%s: this is no delta", path.text);
    if (!tl_text_equal(mark->value, TL_LITERAL(TL_DELTA_VERSION)))
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "%s: this delta is of version %s, and needs a later Tensorlift", path.text,
                       tl_show(mark->value).text);
    if (!tl_model_find(model, TL_LITERAL(TL_DELTA_INDEX_NAME)) ||
        !tl_model_find_metadata(model, TL_LITERAL(TL_CHECKSUM_KEY)))
        return TL_FAIL(error, TL_ERROR_FORMAT, "%s: this delta lacks its index or its checksums",
                       path.text);
    return TL_OK;
}

static tl_status load_file(const tl_model *model, const tl_model_options *options,
                           tl_tensors **tensors, tl_error *error) {
    bool maps = !model->shards->info.on_network && model->bytes >= WORTH_MAPPING;
    tl_load_options loading = {sizeof loading,
                               .engine = maps ? TL_ENGINE_MAP : TL_ENGINE_AUTO,
                               .progress = options->progress,
                               .progress_context = options->progress_context,
                               .verify = true,
                               .no_tune = true};
    return tl_load(model, &loading, tensors, error);
}

static tl_text bytes_of(const tl_tensors *tensors, const char *name) {
    const tl_tensor *tensor = tl_tensors_find(tensors, tl_text_of(name));
    return tensor ? (tl_text){tl_tensor_data(tensor), tl_tensor_describe(tensor)->size}
                  : (tl_text){0};
}

static tl_status parse_file(tl_delta *delta, const tl_tensors *tensors, tl_error *error) {
    size_t count = tl_tensors_count(tensors);
    tl_text *blocks = tl_allocate(count, sizeof *blocks);
    if (!blocks)
        return tl_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, TL_DELTA_BLOCKS_PREFIX "%zu", i);
        blocks[i] = bytes_of(tensors, name);
    }
    tl_status status = tl_delta_index_parse(&delta->index, bytes_of(tensors, TL_DELTA_INDEX_NAME),
                                            blocks, count, error);
    free(blocks);
    return status;
}

static tl_status read_file(tl_delta *delta, const char *path, const tl_model_options *options,
                           tl_error *error) {
    tl_model *model = NULL;
    tl_status status = tl_model_open_stored(path, options, &model, error);
    if (status != TL_OK)
        return status;
    tl_tensors **tensors = &delta->files[delta->file_count++];
    delta->info.size += model->shards->info.size;
    if (!delta->info.path && !(delta->info.path = tl_concatenate(model->path, "", "")))
        status = tl_fail_memory(error);
    if (status == TL_OK)
        status = check_kind(model, error);
    if (status == TL_OK)
        status = load_file(model, options, tensors, error);
    if (status == TL_OK && (status = parse_file(delta, *tensors, error)) != TL_OK)
        tl_error_prefix_path(error, model->path);
    tl_model_close(model);
    return status;
}

static tl_status identify(const tl_delta_index *index, bool of_base, tl_content_id *id,
                          tl_error *error) {
    tl_summed_tensor *tensors = tl_allocate(index->count, sizeof *tensors);
    if (!tensors)
        return tl_fail_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < index->count; i++) {
        const tl_delta_tensor *tensor = &index->entries[i]->tensor;
        if (of_base && tensor->base)
            tensors[count++] = (tl_summed_tensor){*tensor->base, tensor->base_crc};
        else if (!of_base && tensor->result)
            tensors[count++] = (tl_summed_tensor){*tensor->result, tensor->result_crc};
    }
    tl_status status = tl_identify_content(tensors, count, id, error);
    free(tensors);
    return status;
}

tl_status tl_delta_read(const char *const *paths, size_t count, const tl_model_options *options,
                        tl_delta **result, tl_error *error) {
    tl_model_options callbacks = tl_callbacks_of(options);
    tl_delta *delta = tl_allocate_zeroed(1, sizeof *delta);
    tl_status status = delta && (delta->files = tl_allocate_zeroed(count, sizeof(tl_tensors *)))
                           ? TL_OK
                           : tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status = paths[i] ? read_file(delta, paths[i], &callbacks, error)
                          : TL_FAIL(error, TL_ERROR_ARGUMENT, "the path of a delta is NULL");
    if (status == TL_OK && (status = tl_delta_index_finish(&delta->index, error)) != TL_OK)
        tl_error_prefix_path(error, delta->info.path);
    if (status == TL_OK)
        status = identify(&delta->index, true, &delta->info.base, error);
    if (status == TL_OK)
        status = identify(&delta->index, false, &delta->info.result, error);
    if (status == TL_OK)
        delta->info.tensor_count = delta->index.count;
    else
        tl_delta_close(delta);
    *result = status == TL_OK ? delta : NULL;
    return status;
}

/* The planes of its blocks are kept, if they have places. */
static tl_status validate_entry(void *context, size_t number, tl_error *error) {
    const tl_delta *delta = context;
    const tl_delta_entry *entry = delta->index.entries[number];
    unsigned char *kept = entry->planes;
    tl_codec *codec = NULL;
    tl_status status = entry->tensor.changes > 0 ? tl_codec_create(&codec, error) : TL_OK;
    for (size_t i = 0; codec && status == TL_OK && i < entry->block_count; i++) {
        tl_block *block = &entry->blocks[i];
        if (block->count > 0 && !tl_decode_changes(codec, block)) {
            status =
                TL_FAIL(error, TL_ERROR_FORMAT, "%s: a block for tensor \"%s\" is malformed",
                        tl_show_string(delta->info.path).text, tl_show(entry->tensor.name).text);
        } else if (kept) {
            block->planes = memcpy(kept, codec->planes, tl_planes_size(block));
            kept += tl_planes_size(block);
        }
    }
    tl_codec_free(codec);
    return status;
}

static uint64_t measure_planes(const tl_delta_entry *entry) {
    uint64_t size = 0;
    for (size_t i = 0; i < entry->block_count; i++)
        size += tl_planes_size(&entry->blocks[i]);
    return size;
}

/* Decompressing is a third of the pause in which a delta is applied, unless it is done before. */
static bool place_planes(tl_delta *delta) {
    uint64_t size = 0;
    for (size_t i = 0; i < delta->index.count; i++)
        size += measure_planes(delta->index.entries[i]);
    if (size / MOST_EXPANSION > delta->info.size)
        return true;
    unsigned char *next = delta->planes = tl_allocate(size, 1);
    for (size_t i = 0; next && i < delta->index.count; i++) {
        delta->index.entries[i]->planes = next;
        next += measure_planes(delta->index.entries[i]);
    }
    return delta->planes;
}

tl_status tl_delta_validate(tl_delta **delta, tl_error *error) {
    size_t threads = tl_min(tl_context_cpus(NULL), (*delta)->info.size / (256 * TL_KIB) + 1);
    tl_tasks tasks = {validate_entry, *delta, (*delta)->index.count, .threads = threads};
    tl_status status = place_planes(*delta) ? tl_run_tasks(&tasks, error) : tl_fail_memory(error);
    if (status != TL_OK) {
        tl_delta_close(*delta);
        *delta = NULL;
    }
    return status;
}

tl_status tl_delta_open(const char *path, const tl_model_options *given, tl_delta **delta,
                        tl_error *error) {
    if (!delta)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_delta_open needs an output");
    *delta = NULL;
    tl_model_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_model_options", error);
    if (status == TL_OK)
        status = tl_delta_read(&path, 1, &options, delta, error);
    return status == TL_OK ? tl_delta_validate(delta, error) : status;
}

const tl_delta_info *tl_delta_describe(const tl_delta *delta) {
    return &delta->info;
}

const tl_delta_tensor *tl_delta_get(const tl_delta *delta, size_t index) {
    return index < delta->index.count ? &delta->index.entries[index]->tensor : NULL;
}

const tl_delta_tensor *tl_delta_find(const tl_delta *delta, tl_text name) {
    const tl_delta_entry *entry = tl_delta_index_find(&delta->index, name);
    return entry ? &entry->tensor : NULL;
}

tl_status tl_check_order(const tl_delta *earlier, const tl_delta *later, tl_error *error) {
    if (strcmp(earlier->info.result.text, later->info.base.text) == 0)
        return TL_OK;
    bool is_repeat = strcmp(earlier->info.result.text, later->info.result.text) == 0;
    return TL_FAIL(error, TL_ERROR_CONFLICT,
                   "%s: this delta does not follow %s: its base is %.12s, and that one's result is "
                   "%.12s; %s",
                   tl_show_string(later->info.path).text, tl_show_string(earlier->info.path).text,
                   later->info.base.text, earlier->info.result.text,
                   is_repeat ? "it would be applied twice" : "check their order");
}

tl_status tl_refuse_base(const tl_delta *delta, tl_text name, const uint32_t *crc,
                         const char *problem, tl_error *error) {
    const tl_delta_tensor *tensor = tl_delta_find(delta, name);
    bool is_applied = crc && tensor && tensor->result && tensor->result_crc == *crc;
    return TL_FAIL(error, TL_ERROR_CONFLICT,
                   "%s: the model is not the base of this delta: its tensor \"%s\" %s",
                   tl_show_string(delta->info.path).text, tl_show(name).text,
                   is_applied ? "is that of the result, so the delta has been applied already"
                              : problem);
}
