/* A file that has just been opened, with its first bytes, which tell what it is. */
#ifndef TL_MODEL_FILE_HEAD_H
#define TL_MODEL_FILE_HEAD_H

#include "format/safetensors/index.h"
#include "source/source.h"

typedef struct tl_file_head {
    tl_source *source;
    tl_cancel_check cancel_check;
    uint64_t base; /* Where the file starts in the source, if it lies within another. */
    size_t size;
    char bytes[4096];
} tl_file_head;

/* On success the caller frees `head->source`, or gives it to a shard. Otherwise that is NULL. */
tl_status tl_file_head_open(tl_file_head *head, const tl_source_ops *kind, void *context,
                            const char *path, tl_canceller *canceller, tl_error *error);

/* Reads any range of the file, without asking again for the first bytes. */
tl_status tl_file_head_read(const tl_file_head *head, void *bytes, size_t size, uint64_t offset,
                            tl_error *error);

/* Reads all of a file whose size the caller has checked. Free `*bytes`, after a failure too. They
 * are followed by TL_JSON_PADDING spare ones. */
tl_status tl_file_head_read_all(const tl_file_head *head, char **bytes, tl_error *error);

/* Whether it starts as an index does. Any extension will do, so only the content can tell. */
bool tl_file_head_is_index(const tl_file_head *head);

/* Free the index and then `*text`, after a failure too. */
tl_status tl_file_head_read_index(const tl_file_head *head, tl_index *index, char **text,
                                  tl_error *error);

#endif
