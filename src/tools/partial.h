/* The files of a pull while they arrive, in a hidden folder that outlives an interruption.
 *
 * Each has a name of two digests: of the file's own name, and of its URL, size and validator. So no
 * other file's bytes can pass for its own. Beside NAME.part, NAME.sums has the CRC32C of each
 * piece, in four bytes. Nothing is synced on the way: whatever a crash leaves, the next pull keeps
 * just the pieces that match. */
#ifndef TL_TOOLS_PARTIAL_H
#define TL_TOOLS_PARTIAL_H

#include "model/model.h"
#include "os/path.h"
#include "save/sink/lock.h"
#include "save/sink/sink.h"

#define TL_PULL_FOLDER ".tensorlift-pull"

typedef struct tl_partials {
    tl_path path;
    tl_lock lock;
} tl_partials;

/* Waits for no other pull: it fails if one is running. Close them after a failure too. */
tl_status tl_partials_open(tl_partials *partials, const char *folder, tl_error *error);

/* Removes the hidden folder if nothing is left in it. */
void tl_partials_close(tl_partials *partials);

tl_status tl_partial_path(const tl_partials *partials, const tl_shard *shard, tl_path *path,
                          tl_error *error);
void tl_partial_remove(const tl_path *path);

/* Removes what other validators of this file have left, or with `is_for_all` what any others have.
 */
void tl_partial_sweep(const tl_path *path, bool is_for_all);

/* Returns how many bytes are there and sound. */
uint64_t tl_partial_measure(const tl_path *path, const tl_object *object);

typedef struct tl_partial {
    tl_sink *bytes;
    tl_sink *sums;
} tl_partial;

/* Goes on after `kept` bytes. Close it after a failure too. */
tl_status tl_partial_open(tl_partial *partial, const tl_path *path, uint64_t kept, tl_error *error);
tl_status tl_partial_add(tl_partial *partial, const void *piece, size_t size, tl_error *error);

/* A complete file is synced. */
tl_status tl_partial_close(tl_partial *partial, bool is_complete, tl_error *error);

#endif
