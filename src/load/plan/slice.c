/* The work is done in bits, for the sub-byte dtypes. */
#include "load/plan/slice.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "format/header.h"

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

/* A dimension along which a slice takes two positions or more. */
typedef struct dimension {
    range range;
    uint64_t distance;      /* Between two of them in the source. */
    uint64_t target_stride; /* The same in the result. */
    uint64_t near;          /* The widest gap, in bytes, that is worth reading through. */
} dimension;

/* Lists them by their distance, and returns how many there are. */
static size_t list_dimensions(const tl_tensor_info *tensor, tl_strides strides,
                              const tl_slice *slices, size_t slice_count, dimension *list,
                              uint64_t *start) {
    size_t count = 0;
    uint64_t bits = tl_dtype_bits(tensor->dtype);
    uint64_t target_stride = bits;
    for (uint64_t i = tensor->rank, row_major = bits; i-- > 0; row_major *= tensor->shape[i]) {
        range range = range_along(tensor, i, slices, slice_count);
        uint64_t stride = strides.stored ? strides.stored[i] * bits : row_major;
        *start += range.first * stride;
        if (range.count == 1)
            continue;
        if (strides.target)
            target_stride =
                (uint64_t)strides.target[i] * 8 / tl_dtype_bits(strides.target_dtype) * bits;
        size_t at = count++;
        for (; at > 0 && list[at - 1].distance > range.step * stride; at--)
            list[at] = list[at - 1];
        list[at] = (dimension){range, range.step * stride, target_stride,
                               i == 0 && range.step > 1 ? TL_NEAR : NEAR_ROWS};
        target_stride *= range.count;
    }
    return count;
}

/* Adds the next axis outwards. `inner_span` is the distance that the axes so far cover. */
static void add_axis(tl_sliced *sliced, dimension along, uint64_t inner_span) {
    tl_grid *grid = &sliced->grid;
    uint64_t count = along.range.count;
    int64_t target_stride = (int64_t)(along.target_stride / 8);
    grid->axes[grid->axis_count++] =
        (tl_axis){count, along.distance / 8, along.range.reversed ? -target_stride : target_stride};
    if (along.range.reversed)
        grid->first_target += (count - 1) * (uint64_t)target_stride;
    if (grid->stretch == sliced->layout.extent_count &&
        (along.distance - inner_span) / 8 <= along.near)
        grid->stretch *= count;
    sliced->layout.extent_count *= count;
    sliced->layout.grid = grid;
}

static tl_status lay_out(tl_sliced *sliced, const tl_tensor_info *tensor, const dimension *list,
                         size_t count, uint64_t start, tl_error *error) {
    tl_layout *layout = &sliced->layout;
    uint64_t span = tl_dtype_bits(tensor->dtype);
    bool on_bytes = start % 8 == 0;
    *layout = (tl_layout){.extent = span, .extent_count = 1};
    for (const dimension *along = list; along < list + count; along++) {
        if (along->distance < span)
            return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                           "tensor \"%s\": its strides make its rows overlap",
                           tl_show(tensor->name).text);
        if (!layout->grid && !along->range.reversed && layout->extent == along->distance &&
            layout->extent == along->target_stride) {
            layout->extent *= along->range.count;
        } else {
            on_bytes &= along->distance % 8 == 0;
            add_axis(sliced, *along, span);
        }
        span += (along->range.count - 1) * along->distance;
    }
    if (!on_bytes || layout->extent % 8 != 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tensor \"%s\": a slice of %s must start and end on whole bytes",
                       tl_show(tensor->name).text, tl_dtype_name(tensor->dtype));
    layout->extent /= 8;
    sliced->info.offset += start / 8;
    sliced->info.size = layout->extent * layout->extent_count;
    return TL_OK;
}

static tl_status create(const tl_tensor_info *tensor, tl_strides strides, const tl_slice *slices,
                        size_t slice_count, tl_sliced **result, tl_error *error) {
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
    if (sliced->info.size > 0) {
        dimension list[TL_MOST_AXES];
        uint64_t start = 0;
        size_t count = list_dimensions(tensor, strides, slices, slice_count, list, &start);
        status = lay_out(sliced, tensor, list, count, start, error);
    }
    if (status == TL_OK)
        *result = sliced;
    else
        free(sliced);
    return status;
}

tl_status tl_sliced_create(const tl_tensor_info *tensor, tl_strides strides, const tl_slice *slices,
                           size_t slice_count, tl_sliced **sliced, tl_error *error) {
    if (slice_count != 1 || slices->dimension != TL_FLATTENED)
        return create(tensor, strides, slices, slice_count, sliced, error);
    uint64_t elements = tl_count_elements(tensor);
    if (strides.stored && resolve(slices, elements).count > 0)
        return TL_FAIL(
            error, TL_ERROR_UNSUPPORTED,
            "tensor \"%s\": it is stored with strides, so it cannot be read in flat parts",
            tl_show(tensor->name).text);
    tl_tensor_info flat = *tensor;
    flat.rank = 1;
    flat.shape = &elements;
    return create(&flat, strides, &(tl_slice){0, slices->start, slices->stop, slices->step}, 1,
                  sliced, error);
}

void tl_sliced_report_loss(const tl_sliced *sliced, const tl_tensor_info *stored, bool of_role,
                           bool of_counts, tl_loss_report *report) {
    if (!sliced || sliced->info.dtype == stored->dtype)
        return;
    if (of_role)
        tl_loss_report_role(report, (tl_typed_name){stored->name, stored->dtype},
                            sliced->info.dtype, &sliced->loss);
    if (of_counts)
        tl_loss_report_counts(report, stored->name, sliced->info.dtype, &sliced->loss);
}
