/* From NumPy's start:stop:step to a layout. The work is done in bits, for the sub-byte dtypes. */
#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "format/header.h"
#include "load/plan/layout.h"

/* The rows of a column slice are short and many, so reading through their gaps pays for longer. */
#define NEAR_ROWS (64 * TL_KIB)

/* An empty tensor's dimension may be as long as 2^64 - 1. */
__extension__ typedef __int128 wide;

/* The positions taken along one dimension, in ascending order. */
typedef struct range {
    uint64_t first;
    uint64_t count;
    uint64_t step;
    bool reversed;
} range;

static wide position(int64_t given, uint64_t length, wide least, wide most) {
    if (given == INT64_MIN || given == INT64_MAX)
        return given < 0 ? least : most;
    wide at = given < 0 ? given + (wide)length : given;
    return at < least ? least : at > most ? most : at;
}

static range resolve(const tl_slice *slice, uint64_t length) {
    bool reversed = slice->step < 0;
    wide step = reversed ? -(wide)slice->step : slice->step ? slice->step : 1;
    wide start = position(slice->start, length, -reversed, (wide)length - reversed);
    wide stop = position(slice->stop, length, -reversed, (wide)length - reversed);
    wide distance = reversed ? start - stop : stop - start;
    wide count = distance > 0 ? (distance - 1) / step + 1 : 0;
    wide first = reversed ? start - (count - 1) * step : start;
    return (range){(uint64_t)first, (uint64_t)count, (uint64_t)step, reversed};
}

static range range_along(const tl_tensor_info *tensor, size_t dimension, const tl_slice *slices,
                         size_t slice_count) {
    for (size_t i = 0; i < slice_count; i++) {
        if (slices[i].dimension == dimension)
            return resolve(&slices[i], tensor->shape[dimension]);
    }
    return (range){.count = tensor->shape[dimension], .step = 1};
}

static tl_status check_dimensions(const tl_tensor_info *tensor, const tl_slice *slices,
                                  size_t slice_count, tl_error *error) {
    for (size_t i = 0; i < slice_count; i++) {
        if (slices[i].dimension >= tensor->rank)
            return TL_FAIL(error, TL_ERROR_ARGUMENT,
                           "tensor \"%s\" has rank %zu, so it has no dimension %zu to slice",
                           tl_show(tensor->name).text, tensor->rank, slices[i].dimension);
        for (size_t k = 0; k < i; k++) {
            if (slices[k].dimension == slices[i].dimension)
                return TL_FAIL(error, TL_ERROR_ARGUMENT,
                               "tensor \"%s\": dimension %zu is sliced twice",
                               tl_show(tensor->name).text, slices[i].dimension);
        }
    }
    return TL_OK;
}

/* Adds the next axis outwards. `inner_span` is the distance that the axes so far cover. */
static void add_axis(tl_sliced *sliced, range range, uint64_t stride, uint64_t inner_span,
                     uint64_t near) {
    tl_grid *grid = &sliced->grid;
    uint64_t inner_size = sliced->layout.extent / 8 * sliced->layout.extent_count;
    tl_axis axis = {range.count, stride,
                    range.reversed ? -(int64_t)inner_size : (int64_t)inner_size};
    grid->axes[grid->axis_count++] = axis;
    if (range.reversed)
        grid->first_target += (range.count - 1) * inner_size;
    if (grid->stretch == sliced->layout.extent_count && stride - inner_span <= near)
        grid->stretch *= range.count;
    sliced->layout.extent_count *= range.count;
    sliced->layout.grid = grid;
}

/* Returns false if some extent would not start and end on a byte. */
static bool lay_out(tl_sliced *sliced, const tl_tensor_info *tensor, const tl_slice *slices,
                    size_t slice_count) {
    uint64_t stride = tl_dtype_bits(tensor->dtype);
    uint64_t span = stride;
    uint64_t start = 0;
    bool on_bytes = true;
    sliced->layout = (tl_layout){.extent = stride, .extent_count = 1};
    for (size_t dimension = tensor->rank; dimension-- > 0; stride *= tensor->shape[dimension]) {
        range range = range_along(tensor, dimension, slices, slice_count);
        start += range.first * stride;
        if (range.count == 1)
            continue;
        uint64_t distance = range.step * stride;
        if (!sliced->layout.grid && sliced->layout.extent == distance && !range.reversed) {
            sliced->layout.extent *= range.count;
        } else {
            on_bytes &= distance % 8 == 0;
            add_axis(sliced, range, distance / 8, span / 8,
                     dimension == 0 && range.step > 1 ? TL_NEAR : NEAR_ROWS);
        }
        span += (range.count - 1) * distance;
    }
    on_bytes &= start % 8 == 0 && sliced->layout.extent % 8 == 0;
    sliced->layout.extent /= 8;
    sliced->info.offset += start / 8;
    sliced->info.size = sliced->layout.extent * sliced->layout.extent_count;
    return on_bytes;
}

static tl_status create(const tl_tensor_info *tensor, const tl_slice *slices, size_t slice_count,
                        tl_sliced **result, tl_error *error) {
    tl_status status = check_dimensions(tensor, slices, slice_count, error);
    if (status != TL_OK)
        return status;
    tl_sliced *sliced = tl_allocate(sizeof *sliced + tensor->rank * sizeof *sliced->shape +
                                        tl_min(tensor->rank, TL_MOST_AXES) * sizeof(tl_axis),
                                    1);
    if (!sliced)
        return tl_fail_memory(error);
    *sliced = (tl_sliced){
        .info = *tensor, .grid = {.stretch = 1, .axes = (tl_axis *)(sliced->shape + tensor->rank)}};
    sliced->info.shape = sliced->shape;
    for (size_t i = 0; i < tensor->rank; i++) {
        sliced->shape[i] = range_along(tensor, i, slices, slice_count).count;
        if (sliced->shape[i] == 0)
            sliced->info.size = 0;
    }
    if (sliced->info.size > 0 && !lay_out(sliced, tensor, slices, slice_count)) {
        free(sliced);
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tensor \"%s\": a slice of %s must start and end on whole bytes",
                       tl_show(tensor->name).text, tl_dtype_name(tensor->dtype));
    }
    *result = sliced;
    return TL_OK;
}

tl_status tl_sliced_create(const tl_tensor_info *tensor, const tl_slice *slices, size_t slice_count,
                           tl_sliced **sliced, tl_error *error) {
    if (slice_count != 1 || slices->dimension != TL_FLATTENED)
        return create(tensor, slices, slice_count, sliced, error);
    uint64_t elements = tl_count_elements(tensor);
    tl_tensor_info flat = *tensor;
    flat.rank = 1;
    flat.shape = &elements;
    return create(&flat, &(tl_slice){0, slices->start, slices->stop, slices->step}, 1, sliced,
                  error);
}
