/* The file sink, as a save opens it. */
#ifndef TL_SAVE_SINK_FILE_H
#define TL_SAVE_SINK_FILE_H

#include <sys/stat.h>

#include "save/sink/sink.h"

/* What a refusal ends with on a mount that lacks what a save needs. */
#define TL_BUCKET_HINT "; if it is a bucket, save to its s3:// or gs:// URL instead"

typedef struct tl_file_setup {
    const char *path;
    const char *shown_path; /* What errors call it, if not `path`. */
    size_t alignment;       /* 0 for none. */
    uint64_t used;          /* The bytes of a file that exists that are kept. */
    bool direct;
    bool uses_cufile;    /* For the direct writes, unless it refuses. */
    bool truncates;      /* A file that exists. */
    bool allocates_late; /* Reserving only sets the size. */
    bool sync;
    bool sync_name;
    const struct statx *old_file; /* A file whose mode and owner it should have, or NULL. */
} tl_file_setup;

tl_status tl_file_sink_create(const tl_file_setup *setup, tl_sink **sink, tl_error *error);

/* Returns why cuFile does not serve a sink that was to use it, or NULL. */
const char *tl_file_sink_fallback(const tl_sink *sink);

/* Closes it if `status`, that of the writes, is TL_OK, and else abandons it. Returns the outcome.
 */
tl_status tl_file_sink_finish(tl_sink *sink, tl_status status, tl_error *error);

#endif
