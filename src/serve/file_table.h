/* The files that a server has, by the paths that it shows them under. It never changes. */
#ifndef TL_SERVE_FILE_TABLE_H
#define TL_SERVE_FILE_TABLE_H

#include <tensorlift/serve.h>

#include "base/builder.h"
#include "model/model.h"

typedef struct tl_ware {
    char *name;
    uint64_t size;
    char tag[64];
    const tl_shard *shard; /* NULL for the index. */
    unsigned char *bytes;  /* NULL unless it is in memory. */
    uint64_t offset;       /* Of a resident shard, in the shelf's memory. */
} tl_ware;

typedef struct tl_shelf {
    tl_model *model;
    tl_ware *wares;
    size_t count;
    tl_names names;
    char *index;
    const char *entry; /* What the model's URL ends with. */
    /* Resident shards lie in a file in memory, so that sendfile serves them without a copy. */
    int descriptor;
    tl_buffer *memory;
} tl_shelf;

/* Free the shelf after a failure too. */
tl_status tl_shelf_fill(tl_shelf *shelf, const tl_model *model, const tl_serve_options *options,
                        tl_error *error);
void tl_shelf_free(tl_shelf *shelf);

/* `path` is a request's, decoded. */
const tl_ware *tl_shelf_find(const tl_shelf *shelf, const char *path);

#endif
