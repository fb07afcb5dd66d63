#include "save/manifest/divide.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "format/dtype.h"
#include "save/manifest/casting.h"
#include "save/manifest/print.h"

static int compare_items(const void *left, const void *right) {
    const tl_tensor_info *a = &(*(const tl_item *const *)left)->info;
    const tl_tensor_info *b = &(*(const tl_item *const *)right)->info;
    if (a->shard != b->shard)
        return tl_compare(a->shard, b->shard);
    return a->dtype != b->dtype ? tl_compare(tl_dtype_order(a->dtype), tl_dtype_order(b->dtype))
                                : tl_text_compare(a->name, b->name);
}

/* Fills one shard after another, in the order of the tensors. Returns the number of shards. */
static size_t number_shards(const tl_manifest *manifest) {
    uint64_t limit = manifest->options.max_shard_size;
    uint64_t filled = 0;
    uint32_t shard = 0;
    for (size_t i = 0; limit > 0 && i < manifest->count; i++) {
        tl_tensor_info *info = &manifest->items[i]->info;
        if (filled > 0 && info->size > 0 && filled + info->size > limit) {
            shard++;
            filled = 0;
        }
        info->shard = shard;
        filled += info->size;
    }
    return (size_t)shard + 1;
}

tl_status tl_manifest_divide(tl_manifest *manifest, tl_error *error) {
    tl_names_free(&manifest->names);
    manifest->shard_count = number_shards(manifest);
    manifest->shards = tl_allocate_zeroed(manifest->shard_count, sizeof *manifest->shards);
    if (!manifest->shards)
        return tl_fail_memory(error);
    if (manifest->count > 1)
        qsort(manifest->items, manifest->count, sizeof(tl_item *), compare_items);
    for (size_t i = 0; i < manifest->count; i++) {
        tl_tensor_info *info = &manifest->items[i]->info;
        tl_output_shard *shard = &manifest->shards[info->shard];
        if (shard->count++ == 0)
            shard->items = &manifest->items[i];
        info->offset = shard->data_size;
        shard->data_size += info->size;
    }
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < manifest->shard_count; i++) {
        manifest->shards[i].header_size = tl_measure_header(manifest, &manifest->shards[i]);
        status = tl_pad_header(manifest, &manifest->shards[i].header_size, error);
    }
    return status;
}

tl_status tl_manifest_create(tl_manifest *manifest, const tl_input *inputs, size_t count,
                             const tl_save_options *options, tl_error *error) {
    tl_status status = tl_manifest_init(manifest, options, error);
    if (status == TL_OK)
        status = tl_manifest_add_all(manifest, inputs, count, true, error);
    return status == TL_OK ? tl_manifest_divide(manifest, error) : status;
}

tl_status tl_save_preview(const tl_input *tensors, size_t count, const tl_save_options *options,
                          tl_tensor_info *stored, tl_error *error) {
    if (count > 0 && (!tensors || !stored))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_save_preview needs tensors and an output");
    tl_manifest manifest;
    tl_status status = tl_manifest_init(&manifest, options, error);
    if (status == TL_OK)
        status = tl_manifest_add_all(&manifest, tensors, count, false, error);
    if (status == TL_OK)
        status = tl_manifest_report_cast(&manifest, TL_CAST_ROLES, NULL, error);
    if (status == TL_OK)
        number_shards(&manifest);
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        tl_input input;
        status =
            tl_options_copy(&input, sizeof input, tl_options_at(tensors, i), "tl_input", error);
        stored[i] = manifest.items[i]->info;
        stored[i].name = input.name;
        stored[i].shape = input.shape;
        stored[i].offset = 0;
    }
    tl_manifest_free(&manifest);
    return status;
}
