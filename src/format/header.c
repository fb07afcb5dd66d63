#include "format/header.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "format/frame.h"
#include "format/json.h"

static tl_text tensor_name_at(const void *tensors, size_t position) {
    return ((const tl_tensor_info *)tensors)[position].name;
}

tl_text tl_metadata_key_at(const void *metadata, size_t position) {
    return ((const tl_metadata *)metadata)[position].key;
}

/* Empty tensors at one offset stay in the order of the text, which their names point into. */
static int compare_places(const void *left, const void *right) {
    const tl_tensor_info *a = left;
    const tl_tensor_info *b = right;
    if (a->offset != b->offset)
        return tl_compare(a->offset, b->offset);
    if (a->size != b->size)
        return tl_compare(a->size, b->size);
    return tl_compare((uintptr_t)a->name.data, (uintptr_t)b->name.data);
}

static bool is_sorted(const tl_header *header) {
    for (size_t i = 1; i < header->tensor_count; i++) {
        if (compare_places(&header->tensors[i - 1], &header->tensors[i]) > 0)
            return false;
    }
    return true;
}

static bool index_tensors(tl_header *header) {
    return tl_names_init_last_wins(&header->names, header->tensors, &header->tensor_count,
                                   sizeof *header->tensors, tensor_name_at);
}

bool tl_header_arrange(tl_header *header) {
    tl_names keys;
    bool indexed = tl_names_init_last_wins(&keys, header->metadata, &header->metadata_count,
                                           sizeof *header->metadata, tl_metadata_key_at);
    tl_names_free(&keys);
    if (!indexed || !index_tensors(header))
        return false;
    if (is_sorted(header))
        return true;
    qsort(header->tensors, header->tensor_count, sizeof *header->tensors, compare_places);
    tl_names_free(&header->names);
    return index_tensors(header);
}

tl_status tl_header_adopt(char *text, size_t size, uint64_t file_size, bool lenient,
                          tl_header **result, tl_error *error) {
    tl_header *header = tl_allocate(1, sizeof *header);
    if (!header) {
        free(text);
        return tl_fail_memory(error);
    }
    *header = (tl_header){.text = text, .data_offset = TL_PREFIX_SIZE + size};
    tl_status status = tl_header_read_entries(header, size, lenient, error);
    if (status == TL_OK && !tl_header_arrange(header))
        status = tl_fail_memory(error);
    if (status == TL_OK)
        status = tl_header_check_layout(header, file_size, lenient, error);
    if (status == TL_OK)
        *result = header;
    else
        tl_header_free(header);
    return status;
}

tl_status tl_header_parse(const void *bytes, size_t size, const tl_header_options *given,
                          tl_header **header, tl_error *error) {
    if (header)
        *header = NULL;
    if (!header || !bytes)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_header_parse needs bytes and an output");
    tl_header_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_header_options", error);
    if (status != TL_OK)
        return status;
    uint64_t file_size = options.file_size ? options.file_size : size;
    if (size > file_size || size < tl_min(file_size, TL_PREFIX_SIZE))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "%zu bytes cannot be the start of that file: give 8 or more, and no more "
                       "than file_size",
                       size);
    size_t json_size = 0;
    status = tl_frame_read((tl_text){bytes, size}, file_size, &json_size, error);
    if (status != TL_OK)
        return status;
    if (TL_PREFIX_SIZE + json_size > size)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the header takes %zu bytes, and %zu were given",
                       TL_PREFIX_SIZE + json_size, size);
    char *text = tl_allocate(json_size + TL_JSON_PADDING, 1);
    if (!text)
        return tl_fail_memory(error);
    memcpy(text, (const char *)bytes + TL_PREFIX_SIZE, json_size);
    return tl_header_adopt(text, json_size, file_size, options.lenient, header, error);
}

void tl_header_free(tl_header *header) {
    if (!header)
        return;
    tl_names_free(&header->names);
    free(header->metadata);
    free(header->dimensions);
    free(header->tensors);
    free(header->text);
    free(header);
}

uint64_t tl_header_data_offset(const tl_header *header) {
    return header->data_offset;
}

size_t tl_header_tensor_count(const tl_header *header) {
    return header->tensor_count;
}

const tl_tensor_info *tl_header_tensor(const tl_header *header, size_t index) {
    return index < header->tensor_count ? &header->tensors[index] : NULL;
}

const tl_tensor_info *tl_header_find(const tl_header *header, tl_text name) {
    return tl_header_tensor(header, tl_names_find(&header->names, name));
}

const tl_metadata *tl_header_metadata(const tl_header *header, size_t *count) {
    *count = header->metadata_count;
    return header->metadata;
}
