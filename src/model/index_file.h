/* An index that is read for the files that it names. */
#ifndef TL_MODEL_INDEX_FILE_H
#define TL_MODEL_INDEX_FILE_H

#include "format/safetensors/index.h"

typedef struct tl_index_file {
    tl_index index;
    char *text;
} tl_index_file;

/* One that is missing or malformed names no file. Free it after a failure too. */
tl_status tl_index_file_read(tl_index_file *file, const char *folder, const char *name,
                             tl_error *error);
void tl_index_file_free(tl_index_file *file);

/* With or without "./" before it. */
bool tl_index_names(const tl_index *index, const char *file);

/* Whether model.safetensors is one of several shards of this index, and so does not hide it. */
bool tl_index_has_single_as_shard(const tl_index *index);

#endif
