/* Raw transfers between any file and any buffer, on the host or a GPU. */
#ifndef TENSORLIFT_CHANNEL_H
#define TENSORLIFT_CHANNEL_H

#include <tensorlift/load.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An open file. Any number of threads may use it, in the process that opened it. */
typedef struct tl_channel tl_channel;

typedef struct tl_channel_options {
    size_t struct_size;
    bool writes; /* Open it for writing too, and create it if it is missing. */
    /* With TL_ENGINE_CUFILE the file is registered with cuFile, and it is an error if that is
     * missing or unsafe here. By default, and where cuFile refuses the file, threads move the
     * bytes. */
    tl_engine engine;
} tl_channel_options;

tl_status tl_channel_open(const char *path, const tl_channel_options *options, tl_channel **channel,
                          tl_error *error);

/* It does not wait for the storage. A network mount's last errors can show only here. */
tl_status tl_channel_close(tl_channel *channel, tl_error *error);

/* Returns why cuFile does not serve the file, as a static text; or NULL if it does. */
const char *tl_channel_fallback(const tl_channel *channel);

/* These move all `size` bytes or fail, at any alignment. A read past the end is TL_ERROR_IO. */
tl_status tl_channel_read(tl_channel *channel, uint64_t file_offset, tl_buffer *buffer,
                          size_t buffer_offset, size_t size, void *cuda_stream, tl_error *error);
tl_status tl_channel_write(tl_channel *channel, uint64_t file_offset, const tl_buffer *buffer,
                           size_t buffer_offset, size_t size, void *cuda_stream, tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
