#include "reference.h"

#include <fcntl.h>

/* Returns 0 for an integer dtype. */
static unsigned fraction_bits(tl_dtype dtype) {
    static const unsigned bits[TL_DTYPE_BOOL + 1] = {[TL_DTYPE_F64] = 52,
                                                     [TL_DTYPE_F32] = 23,
                                                     [TL_DTYPE_F16] = 10,
                                                     [TL_DTYPE_BF16] = 7,
                                                     [TL_DTYPE_F8_E4M3] = 3};
    return bits[dtype];
}

static uint64_t bias_of(tl_dtype dtype) {
    return ((uint64_t)1 << (tl_dtype_bits(dtype) - fraction_bits(dtype) - 2)) - 1;
}

void encode_number(void *element, tl_dtype dtype, unsigned number) {
    unsigned fraction = fraction_bits(dtype);
    uint64_t code = 0;
    if (number > 0) {
        unsigned exponent = 31U - (unsigned)__builtin_clz(number);
        code = ((bias_of(dtype) + exponent - 1) << fraction) +
               ((uint64_t)number << (fraction - exponent));
    }
    memcpy(element, &code, tl_dtype_bits(dtype) / 8);
}

static unsigned decode_number(const void *element, tl_dtype dtype) {
    uint64_t one = (uint64_t)1 << fraction_bits(dtype);
    uint64_t code = 0;
    memcpy(&code, element, tl_dtype_bits(dtype) / 8);
    return code ? (unsigned)((one + code % one) / (one >> (code / one - bias_of(dtype)))) : 0;
}

static unsigned char *read_stored(const tl_model *model, const tl_tensor_info *tensor) {
    const tl_shard_info *shard = tl_model_shard(model, tensor->shard);
    unsigned char *bytes = malloc(tensor->size + 1);
    int descriptor = open(shard->path, O_RDONLY);
    off_t offset = (off_t)(tl_header_data_offset(shard->header) + tensor->offset);
    assert_int_equal(pread(descriptor, bytes, tensor->size, offset), tensor->size);
    close(descriptor);
    return bytes;
}

/* Returns the number of elements. A stop of INT64_MIN lies before the first. */
static size_t take_shape(const tl_tensor_info *tensor, const tl_request *request, tl_slice *along,
                         uint64_t *shape) {
    for (size_t i = 0; i < tensor->rank; i++)
        along[i] = (tl_slice){i, 0, (int64_t)tensor->shape[i], 1};
    for (size_t i = 0; i < request->slice_count; i++)
        along[request->slices[i].dimension] = request->slices[i];
    size_t count = 1;
    for (size_t i = 0; i < tensor->rank; i++) {
        tl_slice slice = along[i];
        shape[i] = 0;
        for (int64_t at = slice.start;
             at >= 0 && (slice.step > 0 ? at < slice.stop : at > slice.stop); at += slice.step)
            shape[i]++;
        count *= shape[i];
    }
    return count;
}

reference read_reference(const tl_model *model, const tl_request *request, tl_dtype cast) {
    const tl_tensor_info *tensor = tl_model_find(model, request->name);
    reference result = {.dtype = cast && fraction_bits(tensor->dtype) ? cast : tensor->dtype};
    tl_slice along[4];
    size_t count = take_shape(tensor, request, along, result.shape);
    size_t width = tl_dtype_bits(result.dtype) / 8;
    size_t stored_width = tl_dtype_bits(tensor->dtype) / 8;
    unsigned char *stored = read_stored(model, tensor);
    result.size = count * width;
    result.bytes = malloc(result.size + 1);
    for (size_t element = 0; element < count; element++) {
        const unsigned char *from = stored;
        for (size_t i = tensor->rank, rest = element, stride = stored_width; i-- > 0;) {
            from += (along[i].start + (int64_t)(rest % result.shape[i]) * along[i].step) *
                    (int64_t)stride;
            rest /= result.shape[i];
            stride *= tensor->shape[i];
        }
        if (result.dtype == tensor->dtype)
            memcpy(result.bytes + element * width, from, width);
        else
            encode_number(result.bytes + element * width, result.dtype,
                          decode_number(from, tensor->dtype));
    }
    free(stored);
    return result;
}
