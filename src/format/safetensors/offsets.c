#include "format/safetensors/offsets.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "format/safetensors/frame.h"

static tl_status check_size(const tl_tensor_info *tensor, tl_error *error) {
    uint64_t end = 0;
    uint64_t bits = 0;
    if (!tl_add(tensor->offset, tensor->size, &end))
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "tensor \"%s\": its data_offsets [%" PRIu64 ", %" PRIu64 "] are reversed",
                       tl_show(tensor->name).text, tensor->offset, end);
    if (!tl_count_bits(tensor, &bits))
        return TL_FAIL(error, TL_ERROR_FORMAT, "tensor \"%s\": its shape overflows 64 bits",
                       tl_show(tensor->name).text);
    if (bits % 8 != 0)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "tensor \"%s\": its %" PRIu64 " bits of %s do not fill whole bytes",
                       tl_show(tensor->name).text, bits, tl_dtype_name(tensor->dtype));
    if (bits / 8 != tensor->size)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "tensor \"%s\": its shape and dtype need %" PRIu64
                       " bytes, but its data_offsets span %" PRIu64,
                       tl_show(tensor->name).text, bits / 8, tensor->size);
    return TL_OK;
}

static tl_status check_end(const tl_header *header, uint64_t end, uint64_t file_size, bool lenient,
                           tl_error *error) {
    uint64_t present = file_size - header->data_offset;
    if (end > present)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "truncated: %" PRIu64 " %s missing from the %" PRIu64
                       " bytes of tensor data; download the file again",
                       end - present, end - present == 1 ? "byte is" : "bytes are", end);
    if (end < present && !lenient)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "%" PRIu64 " trailing %s after the last tensor" TL_LENIENT_HINT,
                       present - end, present - end == 1 ? "byte" : "bytes");
    return TL_OK;
}

tl_status tl_header_check_offsets(const tl_header *header, uint64_t file_size, bool lenient,
                                  tl_error *error) {
    uint64_t end = 0;
    for (size_t i = 0; i < header->tensor_count; i++) {
        const tl_tensor_info *tensor = &header->tensors[i];
        tl_status status = check_size(tensor, error);
        if (status != TL_OK)
            return status;
        if (tensor->offset > end)
            return TL_FAIL(error, TL_ERROR_FORMAT,
                           "a hole of %" PRIu64 " bytes lies before tensor \"%s\"",
                           tensor->offset - end, tl_show(tensor->name).text);
        if (tensor->offset < end)
            return TL_FAIL(error, TL_ERROR_FORMAT, "tensor \"%s\" overlaps tensor \"%s\"",
                           tl_show(tensor->name).text, tl_show(tensor[-1].name).text);
        end += tensor->size;
    }
    return check_end(header, end, file_size, lenient, error);
}
