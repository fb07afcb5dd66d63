/* The files that a server has, by the paths that it shows them under. It never changes. */
#ifndef TL_SERVE_FILE_TABLE_H
#define TL_SERVE_FILE_TABLE_H

#include <tensorlift/serve.h>

#include "base/builder.h"
#include "model/model.h"
#include "serve/published.h"

typedef struct tl_file_table {
    tl_model *model;
    tl_published_folder *published; /* Its versions are served in place of the model; or NULL. */
    tl_served_file *files;
    size_t count;
    size_t capacity;
    tl_names names;
    tl_listing texts;  /* The bytes of the files that are no shards. */
    const char *entry; /* What the model's URL ends with. */
    /* Resident shards lie in a file in memory, so that sendfile serves them without a copy. */
    int descriptor;
    tl_buffer *memory;
} tl_file_table;

/* Free the file table after a failure too. */
tl_status tl_file_table_fill(tl_file_table *table, const tl_model *model,
                             const tl_serve_options *options, tl_error *error);
void tl_file_table_free(tl_file_table *table);

/* `path` is a request's, decoded. */
const tl_served_file *tl_file_table_find(const tl_file_table *table, const char *path);

#endif
