/* A read is cut into chunks for threads. Each goes through cuFile, or else straight from the file
 * to host memory, or through pinned staging. */
#include "tools/channel.h"

#include <unistd.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/text.h"
#include "driver/cufile.h"
#include "memory/copy_stream.h"
#include "memory/staging.h"
#include "os/system.h"
#include "os/thread_group.h"

#define CHUNK (4 * TL_MIB)

typedef struct transfer {
    tl_channel *channel;
    uint64_t file_offset;
    const tl_buffer *buffer;
    size_t buffer_offset;
    size_t size;
    tl_copy_stream copy_stream;
    tl_staging staging;
} transfer;

bool tl_channel_try_cufile(tl_channel *channel, bool writes, uint64_t file_offset,
                           const tl_buffer *buffer, size_t buffer_offset, size_t size) {
    if (channel->fallback)
        return false;
    tl_cuda_result entered = tl_gpu_enter(buffer->gpu);
    int code = entered ? EIO
                       : tl_cufile_transfer_fully(channel->cufile, writes, buffer->data,
                                                  buffer_offset, size, file_offset);
    tl_gpu_leave(buffer->gpu, entered);
    if (tl_cufile_refusal(code))
        channel->fallback = tl_cufile_refusal(code);
    return code == 0;
}

static tl_status move_on_host(const transfer *transfer, unsigned char *bytes, size_t begin,
                              size_t size, tl_error *error) {
    return tl_file_read(&transfer->channel->file, bytes, size, transfer->file_offset + begin,
                        error);
}

static tl_status move_staged(transfer *transfer, unsigned char *bytes, size_t begin, size_t size,
                             tl_error *error) {
    tl_buffer *stage = NULL;
    tl_status status = tl_staging_take(&transfer->staging, size, true, &stage, error);
    if (status == TL_OK)
        status = move_on_host(transfer, stage->data, begin, size, error);
    if (status == TL_OK) {
        tl_batch batch = tl_batch_begin(&transfer->copy_stream);
        tl_batch_upload(&batch, bytes, stage->data, size);
        status = tl_batch_end(&batch, error);
    }
    if (stage)
        tl_staging_give_back(&transfer->staging, stage);
    return status;
}

/* Chunks end on multiples of their size in the file. */
static tl_status move_chunk(void *context, size_t index, tl_error *error) {
    transfer *transfer = context;
    size_t lead = transfer->file_offset % CHUNK;
    size_t begin = tl_max(index * CHUNK, lead) - lead;
    size_t end = tl_min((index + 1) * CHUNK - lead, transfer->size);
    if (tl_channel_try_cufile(transfer->channel, false, transfer->file_offset + begin,
                              transfer->buffer, transfer->buffer_offset + begin, end - begin))
        return TL_OK;
    unsigned char *bytes = transfer->buffer->data + transfer->buffer_offset + begin;
    return transfer->buffer->gpu ? move_staged(transfer, bytes, begin, end - begin, error)
                                 : move_on_host(transfer, bytes, begin, end - begin, error);
}

tl_status tl_channel_check(const tl_channel *channel, uint64_t file_offset, const tl_buffer *buffer,
                           size_t buffer_offset, size_t size, tl_error *error) {
    if (!channel || !buffer || channel->process != getpid())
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
    if (tl_sys_stat(channel->file.descriptor, "", AT_EMPTY_PATH, &status) == 0 &&
        end > status.stx_size)
        return TL_FAIL(error, TL_ERROR_IO, "%s: cannot read past its end, at byte %llu",
                       tl_show_string(channel->path).text, status.stx_size);
    return TL_OK;
}

static tl_status run(transfer *transfer, void *cuda_stream, tl_error *error) {
    tl_status status = check_end(transfer->channel, transfer->file_offset + transfer->size, error);
    if (status != TL_OK || transfer->size == 0)
        return status;
    const tl_gpu *gpu = transfer->buffer->gpu;
    size_t chunks = (transfer->file_offset % CHUNK + transfer->size - 1) / CHUNK + 1;
    tl_staging_init(&transfer->staging, CHUNK);
    transfer->staging.gpu = transfer->size >= TL_WORTH_PINNING ? gpu : NULL;
    if (gpu)
        status = tl_copy_stream_follow(&transfer->copy_stream, gpu, cuda_stream, error);
    if (gpu && status == TL_OK && !transfer->channel->fallback)
        status = tl_copy_stream_catch_up(&transfer->copy_stream, error);
    if (status == TL_OK)
        status = tl_run_tasks(move_chunk, transfer, chunks, TL_CHANNEL_THREADS, error);
    tl_staging_free(&transfer->staging);
    tl_copy_stream_close(&transfer->copy_stream);
    return status;
}

tl_status tl_channel_read(tl_channel *channel, uint64_t file_offset, tl_buffer *buffer,
                          size_t buffer_offset, size_t size, void *cuda_stream, tl_error *error) {
    tl_status status = tl_channel_check(channel, file_offset, buffer, buffer_offset, size, error);
    if (status != TL_OK)
        return status;
    return run(&(transfer){channel, file_offset, buffer, buffer_offset, .size = size}, cuda_stream,
               error);
}

const char *tl_channel_fallback(const tl_channel *channel) {
    return channel->fallback;
}

static tl_status open_files(tl_channel *channel, tl_engine engine, tl_error *error) {
    int mode = channel->writes ? O_RDWR : O_RDONLY;
    tl_status status = engine == TL_ENGINE_CUFILE ? tl_cufile_require(channel->path, error) : TL_OK;
    if (status == TL_OK)
        status = tl_file_open(&channel->file, channel->path, mode | (channel->writes ? O_CREAT : 0),
                              NULL, error);
    if (status != TL_OK || engine != TL_ENGINE_CUFILE)
        return status;
    tl_file_open(&channel->direct, channel->path, mode | O_DIRECT, &channel->file.identity, NULL);
    const tl_file *file = channel->direct.descriptor >= 0 ? &channel->direct : &channel->file;
    channel->fallback = tl_cufile_add_file(file->descriptor, &channel->cufile);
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
    *channel = (tl_channel){.file.descriptor = -1,
                            .direct.descriptor = -1,
                            .fallback = "cuFile was not asked for",
                            .writes = options.writes,
                            .process = getpid()};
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
    tl_cufile_drop_file(channel->cufile);
    int direct = channel->direct.descriptor >= 0 ? tl_sys_close(channel->direct.descriptor) : 0;
    int plain = channel->file.descriptor >= 0 ? tl_sys_close(channel->file.descriptor) : 0;
    int result = !channel->writes ? 0 : direct < 0 ? direct : plain;
    tl_status status = result == 0 ? TL_OK : tl_fail_system(error, -result, channel->path, "close");
    free(channel);
    return status;
}
