/* The part of the sinks' contract that is the same for every kind. */
#include "save/sink/sink.h"

#include "base/error.h"
#include "base/heap.h"

#define MOVE_STEP (4 * TL_MIB)

tl_status tl_sink_check_alignment(size_t alignment, tl_error *error) {
    if (tl_is_power_of_two(alignment))
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_ARGUMENT, "a sink's alignment must be a power of two, not %zu",
                   alignment);
}

void tl_sink_mark_used(tl_sink *sink, uint64_t end) {
    uint64_t used = sink->used;
    while (used < end && !atomic_compare_exchange_weak(&sink->used, &used, end))
        continue;
}

static tl_status check_write(const tl_sink *sink, uint64_t offset, const void *bytes, size_t size,
                             tl_error *error) {
    if (!sink || (!bytes && size > 0))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a write needs a sink and bytes");
    if (size > 0 && (offset > INT64_MAX || size > INT64_MAX - offset))
        return TL_FAIL(error, TL_ERROR_FULL, "a write that ends past 2^63 bytes does not fit");
    return TL_OK;
}

tl_status tl_sink_write(tl_sink *sink, const void *bytes, size_t size, uint64_t *offset,
                        tl_error *error) {
    uint64_t start = sink ? sink->used : 0;
    tl_status status = check_write(sink, start, bytes, size, error);
    if (status == TL_OK && size > 0)
        status = sink->ops->append(sink, bytes, size, &start, error);
    if (status != TL_OK)
        return status;
    tl_sink_mark_used(sink, start + size);
    if (offset)
        *offset = start;
    return TL_OK;
}

tl_status tl_sink_write_at(tl_sink *sink, uint64_t offset, const void *bytes, size_t size,
                           tl_error *error) {
    tl_status status = check_write(sink, offset, bytes, size, error);
    if (status == TL_OK && !sink->ops->write_at)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "this sink only appends");
    if (status != TL_OK || size == 0)
        return status;
    status = sink->ops->write_at(sink, offset, bytes, size, error);
    if (status == TL_OK)
        tl_sink_mark_used(sink, offset + size);
    return status;
}

uint64_t tl_sink_used(const tl_sink *sink) {
    return sink->used;
}

tl_status tl_sink_close(tl_sink *sink, tl_error *error) {
    return sink && sink->ops->close ? sink->ops->close(sink, error) : TL_OK;
}

void tl_sink_abandon(tl_sink *sink) {
    if (sink)
        sink->ops->abandon(sink);
}

tl_status tl_sink_reserve(tl_sink *sink, uint64_t end, tl_error *error) {
    return sink->ops->reserve ? sink->ops->reserve(sink, end, error) : TL_OK;
}

tl_status tl_sink_move_up(tl_sink *sink, uint64_t offset, uint64_t distance, tl_error *error) {
    uint64_t end = sink->used;
    if (end <= offset)
        return TL_OK;
    if (sink->ops->insert && sink->ops->insert(sink, offset, distance)) {
        tl_sink_mark_used(sink, end + distance);
        return TL_OK;
    }
    size_t step = tl_min(end - offset, MOVE_STEP);
    void *bytes = tl_allocate(step, 1);
    tl_status status = bytes ? tl_sink_reserve(sink, end + distance, error) : tl_fail_memory(error);
    for (; status == TL_OK && end > offset; end -= step) {
        step = tl_min(end - offset, step);
        status = sink->ops->read_at(sink, end - step, bytes, step, error);
        if (status == TL_OK)
            status = tl_sink_write_at(sink, end - step + distance, bytes, step, error);
    }
    free(bytes);
    return status;
}
