/* One file of a model: a source, and the header that a container read from it. */
#ifndef TL_MODEL_SHARD_H
#define TL_MODEL_SHARD_H

#include <tensorlift/model.h>

#include "format/checksum.h"
#include "model/file_head.h"

typedef struct tl_shard {
    tl_shard_info info;
    char *path;
    tl_source *source;
    tl_header *header;
    _Atomic(tl_checksums *) checksums; /* Parsed by the first load that verifies. */
} tl_shard;

typedef struct tl_shard_options {
    bool lenient;
    bool hold_files;
    bool metadata_only; /* The header gets no tensors, and is not held against the file. */
} tl_shard_options;

/* Makes the shard the owner of a source. */
void tl_shard_adopt(tl_shard *shard, tl_source *source);

/* Adopts the head's source, reads the header, and marks its tensors with `number`. */
tl_status tl_shard_read(tl_shard *shard, uint32_t number, const tl_file_head *head,
                        tl_shard_options options, tl_error *error);
void tl_shard_free(tl_shard *shard);

#endif
