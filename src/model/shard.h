/* One file of a model: a source, and the header that a container read from it. */
#ifndef TL_MODEL_SHARD_H
#define TL_MODEL_SHARD_H

#include <tensorlift/model.h>

#include "format/checksum.h"
#include "format/torch/dcp.h"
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
    bool safetensors_only;
    bool has_blobs; /* The file is a series of others, and gets a header with no tensors. */
    tl_text key;
} tl_shard_options;

/* Makes the shard the owner of a source. */
void tl_shard_adopt(tl_shard *shard, tl_source *source);

/* Adopts the head's source, reads the header, and marks its tensors with `number`. */
tl_status tl_shard_read(tl_shard *shard, uint32_t number, const tl_file_head *head,
                        tl_shard_options options, tl_error *error);

/* Reads the header of a file that lies within the shard. One of safetensors goes to the shard's
 * end, whatever the size. The prefix is that of a tl_container_file. */
tl_status tl_shard_read_blob(const tl_shard *shard, uint64_t offset, uint64_t size, tl_text prefix,
                             tl_cancel_check cancel_check, tl_header **header, tl_error *error);

/* For a file that lists a distributed checkpoint. Free the result after a failure too. */
tl_status tl_shard_read_dcp(const tl_file_head *head, tl_dcp *dcp, tl_error *error);

void tl_shard_free(tl_shard *shard);

#endif
