/* One checkpoint from many writers: processes on any machines that share a folder or a bucket.
 *
 * One of them opens a draft, and tells the others the paths of its shards. Each writes its own.
 * Once all have finished, the first commits. How they tell each other is up to them. */
#ifndef TENSORLIFT_DRAFT_H
#define TENSORLIFT_DRAFT_H

#include <tensorlift/save.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One thread at a time may use either, in the process that opened it. */
typedef struct tl_draft tl_draft;
typedef struct tl_shard_writer tl_shard_writer;

/* Of the options it takes `no_durable`, the callbacks, and whether `max_shard_size` is set: without
 * that, `path` is a file and there is one shard. What could not be committed is refused now. */
tl_status tl_draft_open(const char *path, size_t shard_count, const tl_save_options *options,
                        tl_draft **draft, tl_error *error);

/* Where a shard is to be written: an absolute path in a hidden folder, which lives as long as the
 * draft, or a URL. NULL if there is no such shard. A bucket has no rename, so a draft of a lone
 * file there gives the file's own URL, and closing its writer is what replaces it. */
const char *tl_draft_path(const tl_draft *draft, size_t shard);

/* One of these two ends a draft, whatever the outcome. A commit checks that the shards are whole
 * and share no name, and replaces the checkpoint as tl_save() does. Discarding removes the shards.
 */
tl_status tl_draft_commit(tl_draft *draft, tl_error *error);
void tl_draft_discard(tl_draft *draft);

/* Starts a file in place, for tensors whose elements come later: their `data` is not read. It has
 * the bytes that tl_save() would write. `max_shard_size` does not apply, and `progress` runs only
 * with zeros, while the network keeps a call waiting. */
tl_status tl_shard_writer_open(const char *path, const tl_input *tensors, size_t count,
                               const tl_save_options *options, tl_shard_writer **writer,
                               tl_error *error);

/* Writes all elements of `piece`, in row-major order, into the tensor of its name and dtype from
 * its element number `first` on. Pieces may come in any order, and one that overlaps another is
 * refused. After a failure, only discarding is left. */
tl_status tl_shard_writer_put(tl_shard_writer *writer, const tl_input *piece, uint64_t first,
                              tl_error *error);

/* One of these two ends a writer, whatever the outcome. Closing fails unless every element has
 * come; it writes the header, and waits for the storage unless the options say `no_durable`. After
 * discarding, a local file stays, with no header. For a URL, memory holds each 8 MiB of the file
 * that is partly written, so pieces should come roughly in order. */
tl_status tl_shard_writer_close(tl_shard_writer *writer, tl_error *error);
void tl_shard_writer_discard(tl_shard_writer *writer);

#ifdef __cplusplus
}
#endif

#endif
