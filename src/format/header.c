#include "format/header.h"

#include "base/heap.h"
#include "base/text.h"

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

void tl_header_crcs(const tl_header *header, const tl_tensor_info *tensor, tl_crc_range *crcs[2]) {
    tl_crc_range *own = header->details ? header->details[tensor - header->tensors].crc : NULL;
    crcs[0] = own && own->crc ? own : NULL;
    crcs[1] = own && header->crcs->crc ? header->crcs : NULL;
}

/* Each stride must step over all that the narrower ones cover. */
bool tl_header_needs_assembly(const tl_header *header, const tl_tensor_info *tensor) {
    const uint64_t *strides = tl_header_strides(header, tensor);
    for (size_t i = 0; strides && i < tensor->rank; i++) {
        uint64_t span = 1;
        for (size_t k = 0; tensor->shape[i] > 1 && k < tensor->rank; k++)
            span += k != i && strides[k] <= strides[i] ? (tensor->shape[k] - 1) * strides[k] : 0;
        if (tensor->shape[i] > 1 && strides[i] < span)
            return true;
    }
    return tensor->size > 0 && tl_header_encoding(header, tensor) != 0;
}

bool tl_take_key(tl_text *name, tl_text key) {
    if (key.size == 0)
        return true;
    if (!tl_text_starts_with(*name, key) || (name->size > key.size && name->data[key.size] != '.'))
        return false;
    *name = name->size == key.size
                ? TL_LITERAL(TL_BARE_TENSOR_NAME)
                : (tl_text){name->data + key.size + 1, name->size - key.size - 1};
    return true;
}

void tl_header_free(tl_header *header) {
    if (!header)
        return;
    tl_names_free(&header->names);
    free(header->globals);
    free(header->refusals);
    free(header->crcs);
    free(header->details);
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
