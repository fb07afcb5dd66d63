#include "format/safetensors/parse.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "format/json.h"
#include "format/safetensors/entries.h"
#include "format/safetensors/frame.h"
#include "format/safetensors/offsets.h"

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
        status = tl_header_check_offsets(header, file_size, lenient, error);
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
