/* What the fuzzers of PyTorch's files share. */
#ifndef TESTS_FUZZ_TORCH_H
#define TESTS_FUZZ_TORCH_H

#include "format/container.h"
#include "fuzz.h"

static inline tl_status read_input(void *context, void *bytes, size_t size, uint64_t offset,
                                   tl_error *error) {
    (void)error;
    const tl_text *input = context;
    require(offset <= input->size && size <= input->size - offset);
    memcpy(bytes, input->data + offset, size);
    return TL_OK;
}

static inline tl_container_file file_of(tl_text *input) {
    return (tl_container_file){
        {input->data, tl_min(input->size, 4096)}, input->size, read_input, .context = input};
}

static inline void require_within(const tl_header *header, const tl_tensor_info *tensor,
                                  uint64_t size) {
    const uint64_t *strides = tl_header_strides(header, tensor);
    uint64_t end = strides ? 1 : tensor->size;
    for (size_t i = 0; strides && i < tensor->rank; i++) {
        require(strides[i] <= size / tl_max(tensor->shape[i] - 1, 1));
        end += (tensor->shape[i] - 1) * strides[i];
    }
    end *= strides ? tl_dtype_bits(tensor->dtype) / 8 : 1;
    require(tensor->offset <= size && end <= size - tensor->offset);
}

/* Every tensor of a header that is accepted must lie within the file. */
static inline void check_container(const tl_container *container, tl_text input) {
    tl_container_file file = file_of(&input);
    tl_header *header = NULL;
    tl_error error;
    container->recognises(file.head);
    if (container->read_header(&file, &header, &error) != TL_OK) {
        require_printable(&error);
        return;
    }
    for (const tl_tensor_info *tensor = header->tensors;
         tensor < header->tensors + header->tensor_count; tensor++) {
        uint64_t bits = 0;
        require_utf8(tensor->name);
        require(tl_header_find(header, tensor->name) == tensor);
        require(tensor->size == 0 || (tl_count_bits(tensor, &bits) && bits == 8 * tensor->size));
        require_within(header, tensor, input.size);
        tl_header_needs_assembly(header, tensor);
    }
    for (size_t i = 0; i < header->metadata_count; i++) {
        require_utf8(header->metadata[i].key);
        require_utf8(header->metadata[i].value);
    }
    for (size_t i = 0; i < header->global_count; i++)
        require_utf8(header->globals[i].name);
    tl_header_free(header);
}

#endif
