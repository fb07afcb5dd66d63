#include "format/safetensors/container.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "format/json.h"
#include "format/safetensors/entries.h"
#include "format/safetensors/frame.h"
#include "format/safetensors/metadata_only.h"
#include "format/safetensors/offsets.h"

static tl_status fill_header(tl_header *header, const tl_container_file *file, tl_error *error) {
    tl_status status = tl_frame_read(file->head, file->size, &header->text_size, error);
    if (status != TL_OK)
        return status;
    header->data_offset = TL_PREFIX_SIZE + header->text_size;
    header->text = tl_allocate(header->text_size + TL_JSON_PADDING, 1);
    if (!header->text)
        return tl_fail_memory(error);
    status = file->read(file->context, header->text, header->text_size, TL_PREFIX_SIZE, error);
    if (status != TL_OK)
        return status;
    if (file->metadata_only)
        return tl_header_read_metadata(header, error);
    status = tl_header_read_entries(header, header->text_size, file->lenient, error);
    if (status == TL_OK && !tl_header_arrange(header))
        status = tl_fail_memory(error);
    return status == TL_OK ? tl_header_check_offsets(header, file->size, file->lenient, error)
                           : status;
}

static tl_status read_header(const tl_container_file *file, tl_header **result, tl_error *error) {
    tl_header *header = tl_allocate_zeroed(1, sizeof *header);
    tl_status status = header ? fill_header(header, file, error) : tl_fail_memory(error);
    if (status == TL_OK)
        *result = header;
    else
        tl_header_free(header);
    return status;
}

/* The format has no signature. */
const tl_container tl_safetensors_container = {.read_header = read_header};

static tl_status read_memory(void *context, void *bytes, size_t size, uint64_t offset,
                             tl_error *error) {
    const tl_text *given = context;
    if (offset + size > given->size)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the header takes %zu bytes, and %zu were given",
                       (size_t)offset + size, given->size);
    memcpy(bytes, given->data + offset, size);
    return TL_OK;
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
    tl_text head = {bytes, size};
    tl_container_file file = {head, file_size, read_memory, &head, .lenient = options.lenient};
    return read_header(&file, header, error);
}
