/* A header that is accepted must describe the file exactly. */
#include <tensorlift/header.h>

#include "fuzz.h"

static void check(const uint8_t *file, size_t size, uint64_t file_size, bool lenient) {
    tl_header_options options = {sizeof options, file_size, lenient};
    tl_header *header = NULL;
    tl_error error;
    if (tl_header_parse(file, size, &options, &header, &error) != TL_OK) {
        require_printable(&error);
        return;
    }
    uint64_t end = 0;
    for (size_t i = 0; i < tl_header_tensor_count(header); i++) {
        const tl_tensor_info *tensor = tl_header_tensor(header, i);
        uint64_t bits = tl_dtype_bits(tensor->dtype);
        for (size_t d = 0; d < tensor->rank; d++)
            bits *= tensor->shape[d];
        require_utf8(tensor->name);
        require(tl_header_find(header, tensor->name) == tensor);
        require(tensor->offset == end && tensor->size * 8 == bits);
        end += tensor->size;
    }
    end += tl_header_data_offset(header);
    require(lenient ? end <= file_size : end == file_size);
    size_t count = 0;
    const tl_metadata *metadata = tl_header_metadata(header, &count);
    for (size_t i = 0; i < count; i++) {
        require_utf8(metadata[i].key);
        require_utf8(metadata[i].value);
    }
    tl_header_free(header);
}

/* A mutation seldom keeps the length prefix right, so the input is also tried as the JSON alone. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check(data, size, size, false);
    uint8_t *file = malloc(sizeof(uint64_t) + size);
    require(file);
    memcpy(file, &(uint64_t){size}, sizeof(uint64_t));
    memcpy(file + sizeof(uint64_t), data, size);
    check(file, sizeof(uint64_t) + size, (uint64_t)1 << 62, true);
    free(file);
    return 0;
}
