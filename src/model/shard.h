/* One file of a model, and reading its header. */
#ifndef TL_MODEL_SHARD_H
#define TL_MODEL_SHARD_H

#include <tensorlift/model.h>

#include "format/checksum.h"
#include "format/safetensors/index.h"
#include "memory/buffer.h"
#include "net/object.h"
#include "os/cancel.h"
#include "os/file.h"
#include "os/mount.h"

typedef struct tl_shard {
    tl_shard_info info;
    char *path;
    tl_header *header;
    tl_identity identity; /* Of a remote one, just the size. */
    tl_object *object;    /* NULL unless it is remote. */
    const tl_mount *mount;
    tl_file held;                      /* Its path is NULL unless the model keeps it open. */
    _Atomic(tl_checksums *) checksums; /* Parsed by the first load that verifies. */
} tl_shard;

/* An open file with its first bytes, which tell what it is. */
typedef struct tl_file_head {
    tl_file file; /* For a remote one, it is closed and has just the path and the size. */
    tl_object *object;
    tl_cancel_check cancel_check;
    size_t size;
    char bytes[4096];
} tl_file_head;

/* On success the caller closes `opening->file`. */
tl_status tl_file_head_read(tl_file_head *head, const char *path, tl_error *error);
tl_status tl_file_head_fetch(tl_file_head *head, tl_endpoint *endpoint, const char *path,
                             tl_cancel_check cancel_check, tl_error *error);

/* Returns `size` bytes from `offset` on, with the padding that the JSON reader needs. `offset` is
 * within the first bytes. The caller frees the text. */
tl_status tl_file_head_read_text(const tl_file_head *head, size_t offset, size_t size, char **text,
                                 tl_error *error);

/* Reads an open file as an index. Free the index and then `*text`, after a failure too. */
tl_status tl_file_head_read_index(const tl_file_head *head, tl_index *index, char **text,
                                  tl_error *error);

/* Notes which file a shard is, whose path is set. It may take the opening's descriptor over. */
void tl_shard_identify(tl_shard *shard, tl_file_head *head, bool holds_file);

typedef struct tl_shard_options {
    bool lenient;
    bool hold_files;
    bool metadata_only; /* The header gets no tensors, and is not held against the file. */
} tl_shard_options;

/* Reads the header of a shard whose path is set, identifies it, and marks its tensors with
 * `number`. */
tl_status tl_shard_read(tl_shard *shard, uint32_t number, tl_file_head *head,
                        tl_shard_options options, tl_error *error);
void tl_shard_free(tl_shard *shard);

/* Opens the very file whose header was read, or lends the one that is held. */
tl_status tl_shard_open(const tl_shard *shard, tl_file *file, tl_error *error);

/* For bytes that are no tensor's. It opens the shard, and checks afterwards that it is the same.
 * The canceller may be NULL. */
tl_status tl_shard_read_at(const tl_shard *shard, void *bytes, size_t size, uint64_t offset,
                           tl_canceller *canceller, tl_error *error);

/* As tl_buffer_map(). */
tl_status tl_shard_map(const tl_shard *shard, uint64_t offset, size_t size, bool is_sparse,
                       tl_buffer **buffer, tl_error *error);

#endif
