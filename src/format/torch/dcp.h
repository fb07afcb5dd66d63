/* The metadata of torch.distributed.checkpoint (DCP), which says what its files hold. */
#ifndef TL_FORMAT_TORCH_DCP_H
#define TL_FORMAT_TORCH_DCP_H

#include "format/container.h"

#define TL_DCP_METADATA_NAME ".metadata"
#define TL_DCP_SUFFIX ".distcp"

/* A range of one of the files, which is a whole file of torch.save itself. It holds one tile of a
 * tensor, or any other object. With the serialization format of safetensors, all tiles of a file
 * are in one safetensors file at its end. */
typedef struct tl_dcp_blob {
    tl_text name;
    tl_dtype dtype; /* 0 for an object. */
    uint32_t file;
    uint64_t offset;
    uint64_t size;
    size_t rank;
    const uint64_t *whole; /* The tensor's shape. */
    const uint64_t *start;
    const uint64_t *shape;
} tl_dcp_blob;

typedef struct tl_dcp {
    tl_header *header;  /* It has the names, the shapes, the refusals and the globals. */
    const char **files; /* In the order of their names, which stay within the folder. */
    size_t file_count;
    tl_dcp_blob *blobs;
    size_t blob_count;
} tl_dcp;

bool tl_dcp_recognises(tl_text head);

/* Free it after a failure too. */
tl_status tl_dcp_read(tl_dcp *dcp, const tl_container_file *file, tl_error *error);
void tl_dcp_free(tl_dcp *dcp);

#endif
