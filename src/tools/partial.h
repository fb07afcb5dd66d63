/* The files of a pull while they arrive, in a hidden folder that outlives an interruption.
 *
 * Each has a name of two digests: of the file's own name, and of its URL, size and validator. So no
 * other file's bytes can pass for its own. Beside NAME.part, NAME.sums has the CRC32C of each
 * piece, in four bytes. Nothing is synced on the way: whatever a crash leaves, the next pull keeps
 * just the pieces that match. */
#ifndef TL_TOOLS_PARTIAL_H
#define TL_TOOLS_PARTIAL_H

#include "load/pieces.h"
#include "os/path.h"
#include "save/sink/lock.h"

typedef struct tl_partials {
    const tl_model *model;
    tl_path path;
    tl_lock lock;
    struct tl_partial_name *names;
    uint64_t *kept; /* For each shard: the bytes that an earlier pull left. */
} tl_partials;

#define TL_NO_PARTIALS                                                                             \
    { .lock.file.descriptor = -1 }

/* Waits for no other pull: it fails if one is running. Close them after a failure too. */
tl_status tl_partials_open(tl_partials *partials, const tl_model *model, const char *folder,
                           tl_error *error);

/* Removes the hidden folder if nothing is left in it. */
void tl_partials_close(tl_partials *partials);

/* Sets `kept` and returns its sum. It removes what other versions of these files have left. */
uint64_t tl_partials_resume(tl_partials *partials);

/* Removes these files, and with `with_others` any others too, unless another pull has the lock. */
void tl_partials_discard(const tl_partials *partials, bool with_others);

tl_path tl_partial_path(const tl_partials *partials, size_t shard);

/* Completes a file with the stream's next pieces, and syncs it. */
tl_status tl_partial_receive(const tl_partials *partials, size_t shard, tl_piece_stream *stream,
                             uint64_t batch_bytes, tl_error *error);

#endif
