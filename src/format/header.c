#include "format/header.h"

#include "base/heap.h"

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

/* Left to right, as safetensors multiplies: a zero forgives only the dimensions after it. */
bool tl_count_bits(const tl_tensor_info *tensor, uint64_t *bits) {
    uint64_t elements = 1;
    for (size_t i = 0; i < tensor->rank; i++) {
        if (!tl_multiply(elements, tensor->shape[i], &elements))
            return false;
    }
    return tl_multiply(elements, tl_dtype_bits(tensor->dtype), bits);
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
