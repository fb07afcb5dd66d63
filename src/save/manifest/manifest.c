#include "save/manifest/manifest.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "format/cast.h"
#include "format/header.h"
#include "format/safetensors/frame.h"
#include "os/context.h"
#include "save/manifest/metadata.h"

#define MOST_BYTES (INT64_MAX / 2)
#define TOO_MANY_BYTES "the tensors add up to more than 2^62 bytes"

tl_status tl_manifest_init(tl_manifest *manifest, const tl_save_options *given, tl_error *error) {
    *manifest = (tl_manifest){0};
    tl_save_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_save_options", error);
    if (status != TL_OK)
        return status;
    if (options.dtype && !tl_is_cast_target(options.dtype))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tensors can be cast only to " TL_CAST_TARGETS);
    if (options.threads > 1024)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the threads can be 1024 at most");
    if (options.engine > TL_ENGINE_THREADS && options.engine != TL_ENGINE_CUFILE)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a save's engine is auto, threads or cufile");
    status = tl_metadata_copy(&options, error);
    if (status != TL_OK)
        return status;
    manifest->options = options;
    manifest->options.context = tl_context_retain(options.context);
    return TL_OK;
}

void tl_manifest_free(tl_manifest *manifest) {
    for (size_t i = 0; i < manifest->count; i++)
        free(manifest->items[i]);
    free(manifest->items);
    free(manifest->shards);
    free((void *)manifest->options.metadata);
    tl_context_unref(manifest->options.context);
    tl_names_free(&manifest->names);
    *manifest = (tl_manifest){0};
}

static tl_text name_at(const void *items, size_t position) {
    return ((tl_item *const *)items)[position]->info.name;
}

static bool make_room(tl_manifest *manifest) {
    if (manifest->count < manifest->capacity)
        return true;
    tl_names names;
    if (!tl_names_init(&names, tl_max(2 * manifest->capacity, 16), name_at, NULL))
        return false;
    tl_item **items = tl_grow(manifest->items, &manifest->capacity, sizeof(tl_item *));
    if (items) {
        tl_names_free(&manifest->names);
        manifest->names = names;
        manifest->names.items = manifest->items = items;
    } else {
        tl_names_free(&names);
    }
    for (size_t i = 0; items && i < manifest->count; i++)
        tl_names_add(&manifest->names, i);
    return items != NULL;
}

/* Sets the size, or says what is wrong. */
static const char *measure(const tl_input *input, bool is_present, tl_tensor_info *info) {
    uint64_t bits = 0;
    if (!tl_is_utf8(input->name))
        return "its name is not UTF-8";
    if (tl_text_equal(input->name, TL_LITERAL("__metadata__")))
        return "the format reserves that name";
    if (!tl_dtype_name(input->dtype))
        return "its dtype is unknown";
    if (!input->shape && input->rank > 0)
        return "its shape is NULL";
    if (input->rank > TL_MAX_HEADER_SIZE / 2 || !tl_count_bits(info, &bits))
        return "its shape overflows 64 bits";
    if (bits % 8 != 0)
        return "its elements do not fill whole bytes";
    if (input->strides && tl_dtype_bits(input->dtype) < 8)
        return "a sub-byte dtype cannot have strides";
    if (!input->data && is_present && bits > 0)
        return "its data is NULL";
    info->size = bits / 8;
    return NULL;
}

static tl_status refuse(tl_status status, tl_text name, const char *problem, tl_error *error) {
    return TL_FAIL(error, status, "cannot save tensor \"%s\": %s", tl_show(name).text, problem);
}

static uint64_t given_size(const tl_input *input, const tl_tensor_info *info) {
    return tl_count_elements(info) * tl_dtype_bits(input->dtype) / 8;
}

/* The sums have room for the tensor uncast too. */
static tl_item *create_item(const tl_input *input, const tl_tensor_info *info, bool with_sums) {
    size_t axis_count = input->strides && info->size > 0 ? input->rank : 0;
    size_t block_count =
        with_sums ? tl_count_blocks(tl_max(info->size, given_size(input, info)), TL_CHECKSUM_BLOCK)
                  : 0;
    size_t size = sizeof(tl_item) + info->rank * sizeof(uint64_t) + axis_count * sizeof(tl_stride) +
                  block_count * sizeof(tl_block_sum) + info->name.size + 1;
    tl_item *item = tl_allocate_zeroed(size, 1);
    if (!item)
        return NULL;
    uint64_t *shape = (uint64_t *)(item + 1);
    tl_stride *axes = (tl_stride *)(shape + info->rank);
    tl_block_sum *blocks = (tl_block_sum *)(axes + axis_count);
    char *name = (char *)(blocks + block_count);
    for (size_t i = 0; i < info->rank; i++)
        shape[i] = info->shape[i];
    if (info->name.size > 0)
        memcpy(name, info->name.data, info->name.size);
    item->info = *info;
    item->info.shape = shape;
    item->info.name.data = name;
    item->source = info->size > 0 ? tl_array_of(input, axes) : (tl_array){.dtype = input->dtype};
    item->source.loss = &item->loss;
    item->given_dtype = input->dtype;
    item->sums = (tl_sums){with_sums ? blocks : NULL, 0, TL_CHECKSUM_BLOCK, info->size};
    return item;
}

static tl_status find_gpu(const tl_input *input, tl_item *item, tl_error *error) {
    tl_array *source = &item->source;
    tl_error cause;
    tl_status status =
        item->info.size > 0 ? tl_gpu_find(input->device, &source->gpu, &cause) : TL_OK;
    if (source->gpu && source->axis_count > 0)
        status = TL_FAIL(&cause, TL_ERROR_ARGUMENT, "on a GPU it must be row-major, without gaps");
    else if (source->gpu)
        status =
            tl_gpu_check_range(source->gpu, input->data, given_size(input, &item->info), &cause);
    return status == TL_OK ? TL_OK : refuse(status, input->name, cause.message, error);
}

tl_status tl_manifest_add(tl_manifest *manifest, const tl_input *given, bool is_present,
                          tl_error *error) {
    tl_input input;
    tl_status status = tl_options_copy(&input, sizeof input, given, "tl_input", error);
    if (status != TL_OK)
        return status;
    if (!given || (!input.name.data && input.name.size > 0))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a tensor or its name is NULL");
    if (!is_present)
        input = (tl_input){sizeof input, input.name,  input.dtype,
                           input.rank,   input.shape, .no_cast = input.no_cast};
    if (!make_room(manifest))
        return tl_fail_memory(error);
    tl_tensor_info info = {
        .name = input.name,
        .dtype = tl_dtype_cast(input.dtype, input.no_cast ? 0 : manifest->options.dtype),
        .rank = input.rank,
        .shape = input.shape,
        .offset = manifest->bytes};
    const char *problem = measure(&input, is_present, &info);
    if (!problem && tl_names_find(&manifest->names, input.name) != TL_NO_POSITION)
        problem = "another tensor has that name";
    if (!problem && info.size > MOST_BYTES - manifest->bytes)
        problem = TOO_MANY_BYTES;
    if (problem)
        return refuse(TL_ERROR_ARGUMENT, input.name, problem, error);
    tl_item *item = create_item(&input, &info, manifest->options.checksum);
    status = item ? find_gpu(&input, item, error) : tl_fail_memory(error);
    if (status != TL_OK) {
        free(item);
        return status;
    }
    manifest->items[manifest->count] = item;
    tl_names_add(&manifest->names, manifest->count++);
    manifest->bytes += info.size;
    return TL_OK;
}

void tl_manifest_drop_last(tl_manifest *manifest) {
    tl_names_drop_last(&manifest->names, --manifest->count);
    manifest->bytes -= manifest->items[manifest->count]->info.size;
    free(manifest->items[manifest->count]);
}

tl_status tl_manifest_leave_uncast(tl_manifest *manifest, tl_item *item, tl_error *error) {
    uint64_t others = manifest->bytes - item->info.size;
    uint64_t bits = 0;
    item->info.dtype = item->given_dtype;
    if (!tl_count_bits(&item->info, &bits) || bits / 8 > MOST_BYTES - others)
        return refuse(TL_ERROR_ARGUMENT, item->info.name, TOO_MANY_BYTES, error);
    item->info.size = item->sums.tensor_size = bits / 8;
    item->loss.quantised = (tl_quantised){0};
    manifest->bytes = others + item->info.size;
    return TL_OK;
}

tl_status tl_manifest_describe(tl_manifest *manifest, const tl_model *model, tl_error *error) {
    size_t count = tl_model_tensor_count(model);
    *manifest = (tl_manifest){.items = tl_allocate(count, sizeof(tl_item *)),
                              .shard_count = tl_model_shard_count(model)};
    while (manifest->items && manifest->count < count) {
        tl_item *item = tl_allocate(1, sizeof *item);
        if (!item)
            break;
        *item = (tl_item){.info = *tl_model_tensor(model, manifest->count)};
        manifest->items[manifest->count++] = item;
        manifest->bytes += item->info.size;
    }
    return manifest->items && manifest->count == count ? TL_OK : tl_fail_memory(error);
}
