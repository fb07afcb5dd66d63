#include "load/plan/options.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "format/cast.h"
#include "source/strategy.h"

static const char *options_problem(const tl_load_options *options) {
    if (!tl_engine_name(options->engine) || !tl_cache_name(options->cache))
        return "unknown engine or cache policy";
    if (options->engine == TL_ENGINE_MAP && options->cache == TL_CACHE_BYPASS)
        return "the map engine cannot bypass the page cache";
    if (options->engine == TL_ENGINE_MAP &&
        (options->device.kind != TL_DEVICE_CPU || options->allocate))
        return "the map engine hands out views of the file, so it takes no device and no allocator";
    if (options->engine == TL_ENGINE_CUFILE && options->cache == TL_CACHE_KEEP)
        return "the cufile engine cannot keep the file in the page cache";
    if (options->alignment &&
        (!tl_is_power_of_two(options->alignment) || options->alignment > 4096))
        return "the alignment must be a power of two up to 4096";
    if (options->threads > TL_MOST_DEPTH || options->queue_depth > TL_MOST_DEPTH)
        return "the threads and the queue depth can be 1024 at most";
    if (options->request_size &&
        (!tl_is_power_of_two(options->request_size) || options->request_size < TL_LEAST_REQUEST ||
         options->request_size > TL_MOST_REQUEST))
        return "the request size must be a power of two from 4 KiB to 16 MiB";
    if (options->dtype && !tl_is_cast_target(options->dtype))
        return "tensors can be cast only to " TL_CAST_TARGETS;
    if (!options->requests && options->request_count > 0)
        return "request_count is set, but requests is NULL";
    for (size_t i = 0; i < options->only_count; i++) {
        if (!options->only || !options->only[i])
            return "only_count is set, but a pattern is NULL";
    }
    return NULL;
}

tl_status tl_load_options_read(tl_load_options *options, const tl_load_options *given,
                               tl_error *error) {
    tl_status status = tl_options_copy(options, sizeof *options, given, "tl_load_options", error);
    const char *problem = status == TL_OK ? options_problem(options) : NULL;
    if (problem)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s", problem);
    return status;
}

tl_cache tl_cache_policy(const tl_load_options *options) {
    if (options->engine == TL_ENGINE_CUFILE)
        return TL_CACHE_BYPASS;
    return options->engine == TL_ENGINE_MAP ? TL_CACHE_KEEP : options->cache;
}

/* On the way to a GPU, each chunk also costs calls to the driver. */
size_t tl_request_size(const tl_load_options *options, bool has_device) {
    if (options->request_size)
        return options->request_size;
    return has_device ? 2 * TL_HUGE_PAGE : TL_HUGE_PAGE;
}

uint64_t tl_stream_budget(const tl_load_options *options) {
    return options->budget ? options->budget : TL_GIB;
}
