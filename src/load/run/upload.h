/* Getting a chunk from staging to the GPU. */
#ifndef TL_LOAD_RUN_UPLOAD_H
#define TL_LOAD_RUN_UPLOAD_H

#include "load/plan/chunk.h"
#include "memory/copy_stream.h"
#include "source/engine.h"

/* Casts and strided slices are packed in `room` first. It returns when the bytes are there. */
tl_status tl_upload(const tl_copy_stream *copy_stream, const tl_chunk *chunk, const tl_read *read,
                    struct iovec room, tl_error *error);

#endif
