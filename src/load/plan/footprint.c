#include "load/plan/footprint.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/text.h"

/* Far above any memory, and safe to multiply by an element's bits. */
#define MOST_SPAN ((uint64_t)1 << 52)

/* Blocks of bytes on a grid, whose axes go from the narrowest stride to the widest. */
typedef struct footprint {
    uint64_t block;
    size_t axis_count;
    tl_axis axes[TL_MOST_AXES];
} footprint;

static void add_axis(footprint *footprint, uint64_t count, uint64_t stride) {
    size_t at = footprint->axis_count++;
    for (; at > 0 && footprint->axes[at - 1].stride > stride; at--)
        footprint->axes[at] = footprint->axes[at - 1];
    footprint->axes[at] = (tl_axis){count, .stride = stride};
}

/* Of the first `depth` axes. */
static uint64_t span_of(const footprint *footprint, size_t depth) {
    uint64_t span = footprint->block;
    for (size_t i = 0; i < depth; i++)
        span += (footprint->axes[i].count - 1) * footprint->axes[i].stride;
    return span;
}

static const char *strides_problem(const tl_tensor_info *result, const int64_t *strides,
                                   uint64_t *span) {
    if (tl_dtype_bits(result->dtype) < 8)
        return "a sub-byte dtype cannot have strides";
    footprint footprint = {.block = tl_dtype_bits(result->dtype) / 8};
    for (size_t i = 0; i < result->rank; i++) {
        if (result->shape[i] == 1)
            continue;
        if (strides[i] <= 0 || (uint64_t)strides[i] % footprint.block != 0)
            return "its strides must be positive multiples of its element's size";
        if ((uint64_t)strides[i] > MOST_SPAN / result->shape[i])
            return "its strides are too large";
        add_axis(&footprint, result->shape[i], (uint64_t)strides[i]);
    }
    for (size_t i = 0; i < footprint.axis_count; i++) {
        if (footprint.axes[i].stride < span_of(&footprint, i))
            return "its strides make its rows overlap";
    }
    *span = span_of(&footprint, footprint.axis_count);
    return NULL;
}

tl_status tl_measure_footprint(const tl_tensor_info *result, const int64_t *strides, uint64_t *span,
                               tl_error *error) {
    *span = result->size;
    const char *problem =
        strides && result->size > 0 ? strides_problem(result, strides, span) : NULL;
    return problem ? TL_FAIL(error, TL_ERROR_ARGUMENT, "tensor \"%s\": %s",
                             tl_show(result->name).text, problem)
                   : TL_OK;
}

static void trace(const tl_planned_tensor *tensor, footprint *footprint) {
    const tl_grid *grid = tensor->has_gaps ? tensor->layout.grid : NULL;
    footprint->block = grid ? tl_cast_size(tensor, tensor->layout.extent) : tensor->info->size;
    footprint->axis_count = 0;
    for (size_t i = 0; grid && i < grid->axis_count; i++)
        add_axis(footprint, grid->axes[i].count,
                 tl_cast_size(tensor, (uint64_t)llabs(grid->axes[i].target_stride)));
}

static uint64_t widest_stride(const footprint *footprint, size_t depth) {
    return depth > 0 ? footprint->axes[depth - 1].stride : 0;
}

/* The second starts `distance` bytes after the first. Both are folded into one period of the widest
 * stride, which can only make them meet where they did not.
 * NOLINTNEXTLINE(misc-no-recursion): each level drops an axis. */
static bool may_meet(const footprint *a, size_t a_depth, const footprint *b, size_t b_depth,
                     uint64_t distance) {
    if (distance >= span_of(a, a_depth))
        return false;
    uint64_t period = tl_max(widest_stride(a, a_depth), widest_stride(b, b_depth));
    if (period == 0)
        return true;
    a_depth -= widest_stride(a, a_depth) == period;
    b_depth -= widest_stride(b, b_depth) == period;
    return span_of(a, a_depth) > period || span_of(b, b_depth) > period ||
           may_meet(a, a_depth, b, b_depth, distance % period) ||
           may_meet(b, b_depth, a, a_depth, period - distance % period);
}

static int compare_addresses(const void *left, const void *right) {
    return tl_compare((uintptr_t)(*(const tl_planned_tensor *const *)left)->data,
                      (uintptr_t)(*(const tl_planned_tensor *const *)right)->data);
}

tl_status tl_check_footprints(tl_planned_tensor **tensors, size_t count, tl_error *error) {
    qsort(tensors, count, sizeof(tl_planned_tensor *), compare_addresses);
    footprint first;
    footprint second;
    for (size_t i = 0; i < count; i++) {
        trace(tensors[i], &first);
        for (size_t k = i + 1; k < count; k++) {
            uint64_t distance = (uintptr_t)tensors[k]->data - (uintptr_t)tensors[i]->data;
            if (distance >= span_of(&first, first.axis_count))
                break;
            trace(tensors[k], &second);
            if (may_meet(&first, first.axis_count, &second, second.axis_count, distance))
                return TL_FAIL(error, TL_ERROR_ARGUMENT,
                               "the destinations of tensors \"%s\" and \"%s\" overlap",
                               tl_show(tensors[i]->info->name).text,
                               tl_show(tensors[k]->info->name).text);
        }
    }
    return TL_OK;
}
