/* A destination is where the tensors of one load go: the host's memory or a GPU's. */
#ifndef TL_MEMORY_DESTINATION_H
#define TL_MEMORY_DESTINATION_H

#include "memory/copy_stream.h"
#include "memory/staging.h"

typedef struct tl_destination_ops tl_destination_ops;

typedef struct tl_destination {
    const tl_destination_ops *ops;
    struct tl_destination *next; /* Of the same load. */
    tl_context *context;         /* It may be NULL, and otherwise outlives this. */
    const tl_gpu *gpu;           /* NULL for the host. */
    const tl_node *node;         /* Where its workers should run, or NULL. */
    void *callers_stream;
    tl_copy_streams *copy_streams;
    tl_staging staging;
} tl_destination;

/* The writes of one chunk, which may complete after the calls that make them. One thread uses it.
 * It starts zeroed but for the destination. */
typedef struct tl_writes {
    tl_destination *destination;
    bool is_pending; /* From the first write until they are finished. */
    tl_batch batch;
} tl_writes;

struct tl_destination_ops {
    /* The CPU can store to it, so any read may land there, and it needs no functions to write. */
    bool is_addressable;
    /* An allocation takes its memory at once, in huge pages, and gives it back only as a whole. */
    bool commits_memory;
    size_t alignment; /* Of a tensor, unless the caller asks for another. */

    /* `is_brief` says that it is for one tensor, which may be freed soon and followed by another.
     */
    tl_status (*allocate)(const tl_destination *destination, size_t size, size_t alignment,
                          bool is_brief, tl_buffer **buffer, tl_error *error);
    /* Fails with TL_ERROR_MEMORY if it seems to have less room. Where memory is committed, that is
     * only a guess, and allocating tells. */
    tl_status (*check_room)(const tl_destination *destination, uint64_t size, tl_error *error);

    /* Has later writes wait for what the caller has queued. With `waits` it waits for that itself,
     * for the sake of reads that land there. */
    tl_status (*follow)(tl_destination *destination, bool waits, tl_error *error);
    /* The rows go to one buffer, and their bytes stay as they are until the writes are finished. */
    void (*write)(tl_writes *writes, const tl_rows *rows);
    /* For pending writes: `submit` follows the last, `is_done` may then be asked, and `finish`
     * waits until none is in flight, after a failure too. */
    void (*submit)(tl_writes *writes);
    bool (*is_done)(const tl_writes *writes);
    tl_status (*finish)(tl_writes *writes, tl_error *error);
};

/* `gpu` is NULL for the host. */
void tl_destination_init(tl_destination *destination, const tl_gpu *gpu, tl_context *context);

/* Sizes its staging, and has that pinned if it is for a device. */
void tl_destination_fit_staging(tl_destination *destination, tl_staging_need need);

/* With no write pending. */
void tl_destination_close(tl_destination *destination);

#endif
