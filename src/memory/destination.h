/* A destination is where the tensors of one load go: the host's memory or a GPU's. */
#ifndef TL_MEMORY_DESTINATION_H
#define TL_MEMORY_DESTINATION_H

#include "memory/buffer.h"
#include "memory/copy_stream.h"

typedef struct tl_destination_ops tl_destination_ops;

typedef struct tl_destination {
    const tl_destination_ops *ops;
    const tl_gpu *gpu; /* NULL for the host. */
    tl_copy_stream copy_stream;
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

    /* `is_brief` says that the buffer is likely to be freed soon, and another to follow. */
    tl_status (*allocate)(const tl_destination *destination, size_t size, size_t alignment,
                          bool is_brief, tl_buffer **buffer, tl_error *error);
    /* Fails with TL_ERROR_MEMORY unless it could take so many bytes now. */
    tl_status (*check_room)(const tl_destination *destination, uint64_t size, tl_error *error);

    /* Has later writes wait for what the caller has queued. With `waits` it waits for that itself,
     * for the sake of reads that land there. */
    tl_status (*follow)(tl_destination *destination, void *callers_stream, bool waits,
                        tl_error *error);
    /* `to` lies within one buffer, and `from` stays as it is until the writes are finished. */
    void (*write)(tl_writes *writes, void *to, const void *from, size_t size);
    /* For pending writes: `submit` follows the last, `is_done` may then be asked, and `finish`
     * waits until none is in flight, after a failure too. */
    void (*submit)(tl_writes *writes);
    bool (*is_done)(const tl_writes *writes);
    tl_status (*finish)(tl_writes *writes, tl_error *error);
};

/* `gpu` is NULL for the host. */
tl_destination tl_destination_on(const tl_gpu *gpu);

/* With no write pending. */
void tl_destination_close(tl_destination *destination);

#endif
