/* A channel is a source that is always open and may change. A read is a load of one range of it. */
#include "tools/channel.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "driver/cufile.h"
#include "model/model.h"
#include "os/system.h"
#include "source/file/route.h"

#define REQUEST_SIZE (4 * TL_MIB)

static tl_status choose_strategy(tl_strategy *strategy, const tl_workload *workload,
                                 tl_error *error) {
    (void)error;
    tl_setting setting = {strategy->setting.engine, TL_CHANNEL_THREADS, REQUEST_SIZE};
    if (workload->bytes > REQUEST_SIZE)
        tl_strategy_set(strategy, setting, 0, tl_count_reads(workload, REQUEST_SIZE));
    return TL_OK;
}

static tl_status open_handle(const tl_source *source, const tl_strategy *strategy,
                             tl_handle **handle, tl_error *error) {
    (void)strategy, (void)error;
    *handle = &((tl_channel *)source)->handle.base;
    return TL_OK;
}

static const tl_source_ops source_ops = {
    .choose_strategy = choose_strategy,
    .open_handle = open_handle,
    .prepare = tl_route_prepare,
    .complete = tl_route_complete,
};

tl_status tl_channel_check(const tl_channel *channel, uint64_t file_offset, const tl_buffer *buffer,
                           size_t buffer_offset, size_t size, tl_error *error) {
    if (!channel || !buffer || channel->process != tl_sys_process())
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "a transfer needs a buffer, and a channel that this process opened");
    if (buffer_offset > buffer->size || size > buffer->size - buffer_offset ||
        file_offset > INT64_MAX - size)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "%s: the range lies outside the buffer, or past the largest file",
                       tl_show_string(channel->path).text);
    return TL_OK;
}

static tl_status check_end(const tl_channel *channel, uint64_t end, tl_error *error) {
    struct statx status;
    if (tl_sys_stat(channel->handle.file.descriptor, "", AT_EMPTY_PATH, &status) == 0 &&
        end > status.stx_size)
        return TL_FAIL(error, TL_ERROR_IO, "%s: cannot read past its end, at byte %llu",
                       tl_show_string(channel->path).text, status.stx_size);
    return TL_OK;
}

tl_status tl_channel_read(tl_channel *channel, uint64_t file_offset, tl_buffer *buffer,
                          size_t buffer_offset, size_t size, void *cuda_stream, tl_error *error) {
    tl_status status = tl_channel_check(channel, file_offset, buffer, buffer_offset, size, error);
    if (status == TL_OK)
        status = check_end(channel, file_offset + size, error);
    if (status != TL_OK || size == 0)
        return status;
    bool uses_cufile = !tl_channel_fallback(channel);
    tl_request request = {sizeof request, .buffer = buffer, .buffer_offset = buffer_offset};
    tl_load_options options = {sizeof options,
                               &request,
                               1,
                               .engine = uses_cufile ? TL_ENGINE_CUFILE : TL_ENGINE_THREADS,
                               .cache = uses_cufile ? TL_CACHE_BYPASS : TL_CACHE_KEEP,
                               .request_size = REQUEST_SIZE,
                               .cuda_stream = cuda_stream};
    tl_model *range = NULL;
    status = tl_model_of_range(&channel->source, file_offset, size, &range, error);
    if (status == TL_OK) {
        request.name = range->tensors[0]->name;
        status = tl_load(range, &options, NULL, error);
    }
    tl_model_close(range);
    return status;
}

const char *tl_channel_fallback(const tl_channel *channel) {
    return channel->handle.cufile_refusal;
}

static tl_status open_files(tl_channel *channel, tl_engine engine, tl_error *error) {
    tl_file_handle *handle = &channel->handle;
    int mode = channel->writes ? O_RDWR : O_RDONLY;
    tl_status status = engine == TL_ENGINE_CUFILE ? tl_cufile_require(channel->path, error) : TL_OK;
    if (status == TL_OK)
        status = tl_file_open(&handle->file, channel->path, mode | (channel->writes ? O_CREAT : 0),
                              NULL, error);
    if (status != TL_OK)
        return status;
    handle->base = (tl_handle){&channel->source, handle->file.block};
    handle->mount = tl_mount_of(handle->file.descriptor);
    if (engine == TL_ENGINE_CUFILE) {
        handle->refuses_direct = tl_file_open(&handle->direct, channel->path, mode | O_DIRECT,
                                              &handle->file.identity, NULL) != TL_OK;
        tl_open_cufile_route(handle, NULL);
    } else {
        handle->cufile_refusal = "cuFile was not asked for";
    }
    return TL_OK;
}

tl_status tl_channel_open(const char *path, const tl_channel_options *given, tl_channel **result,
                          tl_error *error) {
    if (result)
        *result = NULL;
    tl_channel_options options;
    tl_status status =
        tl_options_copy(&options, sizeof options, given, "tl_channel_options", error);
    if (status != TL_OK)
        return status;
    if (!path || !result ||
        (options.engine > TL_ENGINE_THREADS && options.engine != TL_ENGINE_CUFILE))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "a channel needs a path, an output, and the threads or cufile engine");
    tl_channel *channel = tl_allocate(sizeof *channel + strlen(path) + 1, 1);
    if (!channel)
        return tl_fail_memory(error);
    *channel = (tl_channel){{&source_ops, .path = channel->path},
                            {.file.descriptor = -1,
                             .direct.descriptor = -1,
                             .may_change = true,
                             .lock = PTHREAD_MUTEX_INITIALIZER},
                            options.writes,
                            tl_sys_process()};
    memcpy(channel->path, path, strlen(path) + 1);
    status = open_files(channel, options.engine, error);
    if (status == TL_OK)
        *result = channel;
    else
        tl_channel_close(channel, NULL);
    return status;
}

tl_status tl_channel_close(tl_channel *channel, tl_error *error) {
    if (!channel)
        return TL_OK;
    tl_file_handle *handle = &channel->handle;
    tl_cufile_drop_file(handle->cufile);
    pthread_mutex_destroy(&handle->lock);
    int direct = handle->direct.descriptor >= 0 ? tl_sys_close(handle->direct.descriptor) : 0;
    int plain = handle->file.descriptor >= 0 ? tl_sys_close(handle->file.descriptor) : 0;
    int result = !channel->writes ? 0 : direct < 0 ? direct : plain;
    tl_status status = result == 0 ? TL_OK : tl_fail_system(error, -result, channel->path, "close");
    free(channel);
    return status;
}
