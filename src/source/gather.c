#include "source/gather.h"

#include "base/error.h"
#include "base/heap.h"

#define STAGING_SIZE TL_MIB
#define NEAR (4 * TL_KIB) /* Reading so much costs about as much as one more call. */

/* Drops the axes that go nowhere, and joins those that follow each other on both sides. */
static void simplify(tl_gather *gather) {
    size_t kept = 0;
    for (size_t i = 0; i < gather->rank; i++) {
        tl_gather_axis axis = gather->axes[i];
        if (axis.count == 1)
            continue;
        if (kept > 0 && gather->axes[kept - 1].from == axis.from * axis.count &&
            gather->axes[kept - 1].to == axis.to * axis.count)
            axis.count *= gather->axes[--kept].count;
        gather->axes[kept++] = axis;
    }
    size_t element = tl_element_size(gather->dtype);
    if (kept == 0)
        gather->axes[kept++] = (tl_gather_axis){1, element, element};
    gather->rank = kept;
}

/* With a size that is known, memcpy() is no call. */
static inline void copy_element(unsigned char *to, const unsigned char *from, size_t size) {
    if (size == 2)
        memcpy(to, from, 2);
    else if (size == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, size);
}

/* NOLINTNEXTLINE(misc-no-recursion): each level drops an axis. */
static void copy(const tl_gather *gather, const tl_gather_axis *axis, unsigned char *to,
                 const unsigned char *from) {
    size_t element = tl_element_size(gather->dtype);
    bool is_innermost = axis + 1 == gather->axes + gather->rank;
    bool is_dense = is_innermost && axis->from == element && axis->to == element;
    if (is_dense)
        memcpy(to, from, axis->count * element);
    for (size_t i = 0; !is_dense && i < axis->count; i++) {
        if (is_innermost)
            copy_element(to + i * axis->to, from + i * axis->from, element);
        else
            copy(gather, axis + 1, to + i * axis->to, from + i * axis->from);
    }
    if (is_innermost)
        tl_decode_elements(to, axis->count, axis->to, gather->dtype, gather->encoding);
}

/* Reads one row for each step along an axis, and leaves out what is between them. */
static tl_status read_rows(tl_gather *gather, tl_gather_axis *axis, size_t row, uint64_t offset,
                           unsigned char *to, tl_error *error) {
    const tl_source *source = gather->source;
    uint64_t stride = axis->from;
    tl_status status =
        source->ops->read_rows(source, gather->staging, row, offset, axis->count, stride, error);
    axis->from = row;
    if (status == TL_OK)
        copy(gather, gather->axes, to, gather->staging);
    axis->from = stride;
    return status;
}

/* Reads from the first element to the last, or in rows, if that fits and is not mostly waste.
 * NOLINTNEXTLINE(misc-no-recursion): otherwise each level halves the widest axis. */
static tl_status read_through_staging(tl_gather *gather, uint64_t offset, unsigned char *to,
                                      tl_error *error) {
    const tl_source *source = gather->source;
    uint64_t needed = tl_element_size(gather->dtype);
    uint64_t span = needed;
    tl_gather_axis *widest = gather->axes;
    for (tl_gather_axis *axis = gather->axes; axis < gather->axes + gather->rank; axis++) {
        needed *= axis->count;
        span += (axis->count - 1) * axis->from;
        if ((axis->count - 1) * axis->from > (widest->count - 1) * widest->from)
            widest = axis;
    }
    tl_gather_axis whole = *widest;
    uint64_t row = span - (whole.count - 1) * whole.from;
    bool has_rows = source->ops->read_rows && !source->on_network && whole.from > row + NEAR;
    if (has_rows && row * whole.count <= STAGING_SIZE &&
        (row <= NEAR || row * whole.count / 8 <= needed))
        return read_rows(gather, widest, row, offset, to, error);
    if (!has_rows && span <= STAGING_SIZE) {
        tl_status status =
            tl_source_read(source, gather->staging, span, offset, gather->cancel_check, error);
        if (status == TL_OK)
            copy(gather, gather->axes, to, gather->staging);
        return status;
    }
    uint64_t half = widest->count = whole.count / 2;
    tl_status status = read_through_staging(gather, offset, to, error);
    widest->count = whole.count - half;
    if (status == TL_OK)
        status =
            read_through_staging(gather, offset + half * whole.from, to + half * whole.to, error);
    *widest = whole;
    return status;
}

tl_status tl_gather_read(tl_gather *gather, uint64_t offset, unsigned char *to, tl_error *error) {
    simplify(gather);
    size_t element = tl_element_size(gather->dtype);
    tl_gather_axis first = gather->axes[0];
    if (gather->rank > 1 || first.from != element || first.to != element) {
        if (!gather->staging && !(gather->staging = malloc(STAGING_SIZE)))
            return tl_fail_memory(error);
        return read_through_staging(gather, offset, to, error);
    }
    tl_status status = tl_source_read(gather->source, to, first.count * element, offset,
                                      gather->cancel_check, error);
    if (status == TL_OK)
        tl_decode_elements(to, first.count, element, gather->dtype, gather->encoding);
    return status;
}
