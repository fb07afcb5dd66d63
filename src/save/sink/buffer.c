/* The sink that writes into the caller's memory. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "save/sink/sink.h"

typedef struct buffer_sink {
    tl_sink sink;
    size_t capacity;
    size_t alignment;
} buffer_sink;

_Static_assert(sizeof(buffer_sink) <= sizeof(tl_buffer_sink), "it must fit in the reserved room");
_Static_assert(_Alignof(buffer_sink) <= _Alignof(tl_buffer_sink), "and be aligned there");

static tl_status reserve(tl_sink *sink, uint64_t end, tl_error *error) {
    size_t capacity = ((const buffer_sink *)sink)->capacity;
    if (end <= capacity)
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_FULL,
                   "the write does not fit: it needs a buffer of %" PRIu64
                   " bytes, and this one has %zu",
                   end, capacity);
}

static tl_status write_at(tl_sink *sink, uint64_t offset, const void *bytes, size_t size,
                          tl_error *error) {
    tl_status status = reserve(sink, offset + size, error);
    if (status == TL_OK)
        memmove(sink->memory + offset, bytes, size);
    return status;
}

static tl_status append(tl_sink *sink, const void *bytes, size_t size, uint64_t *offset,
                        tl_error *error) {
    size_t gap = -((uintptr_t)sink->memory + *offset) & (((buffer_sink *)sink)->alignment - 1);
    tl_status status = write_at(sink, *offset + gap, bytes, size, error);
    if (status == TL_OK) {
        memset(sink->memory + *offset, 0, gap);
        *offset += gap;
    }
    return status;
}

static tl_status read_at(tl_sink *sink, uint64_t offset, void *bytes, size_t size,
                         tl_error *error) {
    (void)error;
    memcpy(bytes, sink->memory + offset, size);
    return TL_OK;
}

static void rewind_to(tl_sink *sink, uint64_t end) {
    sink->used = end;
}

tl_status tl_buffer_sink_init(tl_buffer_sink *storage, void *memory, size_t capacity,
                              size_t alignment, tl_sink **sink, tl_error *error) {
    static const tl_sink_ops ops = {append, write_at, read_at, reserve, .rewind = rewind_to};
    if (sink)
        *sink = NULL;
    if (!storage || !sink || (!memory && capacity > 0))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_buffer_sink_init needs storage, memory and an output");
    tl_status status = tl_sink_check_alignment(alignment, error);
    if (status != TL_OK)
        return status;
    buffer_sink buffer = {{.ops = &ops, .depth = 1, .memory = memory}, capacity, alignment};
    *sink = memcpy(storage, &buffer, sizeof buffer);
    return TL_OK;
}

size_t tl_buffer_sink_capacity(const tl_buffer_sink *storage) {
    return ((const buffer_sink *)storage)->capacity;
}

void tl_buffer_sink_reset(tl_buffer_sink *storage) {
    rewind_to((tl_sink *)storage, 0);
}
