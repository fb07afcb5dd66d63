/* What a channel's reads and writes share. */
#ifndef TL_TOOLS_CHANNEL_H
#define TL_TOOLS_CHANNEL_H

#include <sys/types.h>

#include <tensorlift/channel.h>

#include "source/file/state.h"

#define TL_CHANNEL_THREADS 8

struct tl_channel {
    tl_source source; /* First, so that a source is its channel. */
    tl_file_handle handle;
    bool writes;
    pid_t process;
    char path[];
};

/* Checks the arguments of a transfer in either direction. */
tl_status tl_channel_check(const tl_channel *channel, uint64_t file_offset, const tl_buffer *buffer,
                           size_t buffer_offset, size_t size, tl_error *error);

#endif
