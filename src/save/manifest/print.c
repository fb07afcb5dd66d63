#include "save/manifest/print.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/quote.h"
#include "format/safetensors/frame.h"
#include "format/safetensors/index.h"

static void print_checksums(tl_builder *builder, const tl_output_shard *shard) {
    tl_build_string(builder, "\"");
    builder->is_quoted = true;
    tl_checksums_begin(builder);
    for (size_t i = 0; i < shard->count; i++) {
        tl_build_string(builder, i > 0 ? "," : "");
        tl_checksums_print(builder, shard->items[i]->info.name, &shard->items[i]->sums);
    }
    tl_checksums_end(builder);
    builder->is_quoted = false;
    tl_build_string(builder, "\"");
}

static void print_metadata(tl_builder *builder, const tl_save_options *options,
                           const tl_output_shard *shard) {
    tl_build_string(builder, "\"__metadata__\":{");
    for (size_t i = 0; i < options->metadata_count; i++) {
        tl_build_string(builder, i > 0 ? "," : "");
        tl_quote(builder, options->metadata[i].key);
        tl_build_string(builder, ":");
        if (tl_is_checksum_key(options->metadata[i].key))
            print_checksums(builder, shard);
        else
            tl_quote(builder, options->metadata[i].value);
    }
    tl_build_string(builder, "}");
}

static void print_entry(tl_builder *builder, const tl_tensor_info *tensor) {
    tl_quote(builder, tensor->name);
    tl_build_string(builder, ":{\"dtype\":\"");
    tl_build_string(builder, tl_dtype_name(tensor->dtype));
    tl_build_string(builder, "\",\"shape\":[");
    for (size_t i = 0; i < tensor->rank; i++) {
        tl_build_string(builder, i > 0 ? "," : "");
        tl_build_number(builder, tensor->shape[i]);
    }
    tl_build_string(builder, "],\"data_offsets\":[");
    tl_build_number(builder, tensor->offset);
    tl_build_string(builder, ",");
    tl_build_number(builder, tensor->offset + tensor->size);
    tl_build_string(builder, "]}");
}

void tl_print_header(tl_builder *builder, const tl_manifest *manifest,
                     const tl_output_shard *shard) {
    uint64_t length = shard->header_size - TL_PREFIX_SIZE;
    tl_build(builder, (tl_text){(const char *)&length, sizeof length});
    tl_build_string(builder, "{");
    if (manifest->options.metadata)
        print_metadata(builder, &manifest->options, shard);
    for (size_t i = 0; i < shard->count; i++) {
        tl_build_string(builder, i > 0 || manifest->options.metadata ? "," : "");
        print_entry(builder, &shard->items[i]->info);
    }
    tl_build_string(builder, "}");
    if (!builder->only_counts)
        tl_build_spaces(builder, shard->header_size - builder->size);
}

uint64_t tl_measure_header(const tl_manifest *manifest, const tl_output_shard *shard) {
    tl_builder counter = {.only_counts = true};
    tl_print_header(&counter, manifest, shard);
    return counter.size;
}

uint64_t tl_measure_item(const tl_manifest *manifest, const tl_item *item) {
    tl_builder counter = {.only_counts = true};
    tl_build_string(&counter, ",");
    print_entry(&counter, &item->info);
    if (manifest->options.checksum) {
        counter.is_quoted = true;
        tl_build_string(&counter, ",");
        tl_checksums_print(&counter, item->info.name, &item->sums);
    }
    return counter.size;
}

tl_status tl_pad_header(const tl_manifest *manifest, uint64_t *size, tl_error *error) {
    if (*size <= TL_PREFIX_SIZE + TL_MAX_HEADER_SIZE)
        *size = tl_round_up(*size, manifest->options.align_data ? 4 * TL_KIB : 8);
    if (*size <= TL_PREFIX_SIZE + TL_MAX_HEADER_SIZE)
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_FORMAT,
                   "a header of %" PRIu64 " bytes would be over the limit of 100,000,000 that "
                   "readers have; save fewer tensors or less metadata in one file",
                   *size - TL_PREFIX_SIZE);
}

static int compare_names(const void *left, const void *right) {
    return tl_text_compare((*(const tl_item *const *)left)->info.name,
                           (*(const tl_item *const *)right)->info.name);
}

tl_status tl_print_index(tl_builder *builder, const tl_manifest *manifest, const tl_text *files,
                         tl_error *error) {
    if (manifest->count == 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "an index needs at least one tensor");
    const tl_item **items = tl_allocate(manifest->count, sizeof(tl_item *));
    if (!items)
        return tl_fail_memory(error);
    for (size_t i = 0; i < manifest->count; i++)
        items[i] = manifest->items[i];
    qsort(items, manifest->count, sizeof(tl_item *), compare_names);
    tl_build_string(builder, "{\n  \"metadata\": {\n    \"total_size\": ");
    tl_build_number(builder, manifest->bytes);
    tl_build_string(builder, "\n  },\n  \"weight_map\": {");
    for (size_t i = 0; i < manifest->count; i++) {
        tl_build_string(builder, i > 0 ? ",\n    " : "\n    ");
        tl_quote_ascii(builder, items[i]->info.name);
        tl_build_string(builder, ": ");
        tl_quote_ascii(builder, files[items[i]->info.shard]);
    }
    tl_build_string(builder, "\n  }\n}\n");
    free(items);
    if (builder->size > TL_MAX_INDEX_SIZE)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "an index of %zu bytes would be over the limit of 256 MiB", builder->size);
    return builder->has_failed ? tl_fail_memory(error) : TL_OK;
}
