/* A channel's write is one run of the writer, into a sink on the channel's open file. */
#include "base/error.h"
#include "driver/cufile.h"
#include "os/writing.h"
#include "save/writer.h"
#include "tools/channel.h"

typedef struct channel_sink {
    tl_sink sink;
    tl_channel *channel;
    const tl_buffer *buffer;
} channel_sink;

/* Returns false if the range has to go another way, which will also name any true failure. cuFile
 * knows a registered buffer only by its start. */
static bool write_with_cufile(tl_sink *sink, uint64_t offset, const void *bytes, size_t size) {
    tl_file_handle *handle = &((channel_sink *)sink)->channel->handle;
    const tl_buffer *buffer = ((channel_sink *)sink)->buffer;
    if (handle->cufile_refusal)
        return false;
    tl_cuda_result entered = tl_gpu_enter(buffer->gpu);
    int code = entered ? EIO
                       : tl_cufile_transfer_fully(handle->cufile, true, buffer->data,
                                                  (uintptr_t)bytes - (uintptr_t)buffer->data, size,
                                                  offset);
    tl_gpu_leave(buffer->gpu, entered);
    if (tl_cufile_refusal(code))
        handle->cufile_refusal = tl_cufile_refusal(code);
    return code == 0;
}

/* A GPU's bytes get here only in staging, once cuFile has declined them. */
static tl_status write_at(tl_sink *sink, uint64_t offset, const void *bytes, size_t size,
                          tl_error *error) {
    const channel_sink *to = (channel_sink *)sink;
    if (!to->buffer->gpu && write_with_cufile(sink, offset, bytes, size))
        return TL_OK;
    int result = tl_write_fully(to->channel->handle.file.descriptor, bytes, size, offset);
    return result == 0 ? TL_OK : tl_fail_system(error, -result, to->channel->path, "write");
}

tl_status tl_channel_write(tl_channel *channel, uint64_t file_offset, const tl_buffer *buffer,
                           size_t buffer_offset, size_t size, void *cuda_stream, tl_error *error) {
    static const tl_sink_ops ops = {.write_at = write_at};
    tl_status status = tl_channel_check(channel, file_offset, buffer, buffer_offset, size, error);
    if (status == TL_OK && !channel->writes)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: it is not open for writing",
                       tl_show_string(channel->path).text);
    if (status != TL_OK || size == 0)
        return status;
    channel_sink to = {{.ops = &ops,
                        .depth = TL_CHANNEL_THREADS,
                        .write_from_gpu = tl_channel_fallback(channel) ? NULL : write_with_cufile,
                        .takes_any_gpu_range = true},
                       channel,
                       buffer};
    tl_array bytes = {buffer->data + buffer_offset, TL_DTYPE_U8, .gpu = buffer->gpu,
                      .cuda_stream = cuda_stream};
    tl_writer writer;
    tl_writer_init(&writer, &(tl_save_options){.threads = TL_CHANNEL_THREADS}, size);
    status = tl_writer_send(&writer, &to.sink,
                            &(tl_piece){bytes, TL_DTYPE_U8, file_offset, .size = size}, 1, error);
    tl_writer_free(&writer);
    return status;
}
