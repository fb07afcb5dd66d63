/* The sink that the caller supplies. */
#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "save/sink/sink.h"

typedef struct callback_sink {
    tl_sink sink;
    tl_sink_ops ops;
    tl_sink_callbacks callbacks;
} callback_sink;

static const tl_sink_callbacks *callbacks_of(const tl_sink *sink) {
    return &((const callback_sink *)sink)->callbacks;
}

static tl_status check_result(int code, const char *action, tl_error *error) {
    return code == 0 ? TL_OK : tl_fail_system(error, code > 0 ? code : EIO, NULL, action);
}

static tl_status append(tl_sink *sink, const void *bytes, size_t size, uint64_t *offset,
                        tl_error *error) {
    const tl_sink_callbacks *callbacks = callbacks_of(sink);
    int code = callbacks->write(callbacks->context, bytes, size, offset);
    if (code == 0 && (*offset < sink->used || *offset > INT64_MAX - size))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "the sink answered with an offset that does not follow its earlier writes");
    return check_result(code, "write to the sink", error);
}

static tl_status write_at(tl_sink *sink, uint64_t offset, const void *bytes, size_t size,
                          tl_error *error) {
    const tl_sink_callbacks *callbacks = callbacks_of(sink);
    return check_result(callbacks->write_at(callbacks->context, offset, bytes, size),
                        "write to the sink", error);
}

static tl_status read_at(tl_sink *sink, uint64_t offset, void *bytes, size_t size,
                         tl_error *error) {
    const tl_sink_callbacks *callbacks = callbacks_of(sink);
    return check_result(callbacks->read_at(callbacks->context, offset, bytes, size),
                        "read from the sink", error);
}

static tl_status close_sink(tl_sink *sink, tl_error *error) {
    const tl_sink_callbacks *callbacks = callbacks_of(sink);
    int code = callbacks->close ? callbacks->close(callbacks->context) : 0;
    free(sink);
    return check_result(code, "close the sink", error);
}

tl_status tl_callback_sink_open(const tl_sink_callbacks *given, tl_sink **sink, tl_error *error) {
    if (sink)
        *sink = NULL;
    tl_sink_callbacks callbacks;
    tl_status status =
        tl_options_copy(&callbacks, sizeof callbacks, given, "tl_sink_callbacks", error);
    if (status != TL_OK)
        return status;
    if (!sink || !callbacks.write || callbacks.used > INT64_MAX)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_callback_sink_open needs a write callback and an output");
    callback_sink *made = tl_allocate(1, sizeof *made);
    if (!made)
        return tl_fail_memory(error);
    *made = (callback_sink){
        .sink = {.ops = &made->ops,
                 .used = callbacks.used,
                 .depth = callbacks.write_at && callbacks.is_parallel},
        .ops = {.append = append,
                .write_at = callbacks.write_at ? write_at : NULL,
                .read_at = callbacks.read_at ? read_at : NULL,
                .close = close_sink},
        .callbacks = callbacks,
    };
    *sink = &made->sink;
    return TL_OK;
}
