/* What a channel's reads and writes share. */
#ifndef TL_TOOLS_CHANNEL_H
#define TL_TOOLS_CHANNEL_H

#include <sys/types.h>

#include <tensorlift/channel.h>

#include "os/file.h"

#define TL_CHANNEL_THREADS 8

struct tl_channel {
    tl_file file;
    tl_file direct; /* For cuFile, where the mount allows. */
    void *cufile;
    _Atomic(const char *) fallback;
    bool writes;
    pid_t process;
    char path[];
};

/* Checks the arguments of a transfer in either direction. */
tl_status tl_channel_check(const tl_channel *channel, uint64_t file_offset, const tl_buffer *buffer,
                           size_t buffer_offset, size_t size, tl_error *error);

/* Moves a range through cuFile. Returns false if it has to go another way, which will also name any
 * true failure. */
bool tl_channel_try_cufile(tl_channel *channel, bool writes, uint64_t file_offset,
                           const tl_buffer *buffer, size_t buffer_offset, size_t size);

#endif
