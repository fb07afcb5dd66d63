/* Writing the files of a manifest to sinks. */
#ifndef TL_SAVE_WRITE_SHARD_H
#define TL_SAVE_WRITE_SHARD_H

#include "save/manifest/manifest.h"
#include "save/writer.h"

/* What sends a shard's tensors, when they are not all in memory. */
typedef struct tl_feed {
    tl_status (*send)(void *context, tl_writer *writer, tl_sink *sink, const tl_output_shard *shard,
                      uint64_t data_start, tl_error *error);
    void *context;
} tl_feed;

/* Returns all of an item as a piece, for a file whose data starts at `data_start`. */
tl_piece tl_piece_of(const tl_item *item, uint64_t data_start);

/* Sends the tensors from their items' own memory. `with_sums` has them summed, if that is wanted.
 */
tl_status tl_send_items(tl_writer *writer, tl_sink *sink, const tl_output_shard *shard,
                        uint64_t data_start, bool with_sums, tl_error *error);

/* A sink that only appends may move `*start` up. */
tl_status tl_send_header(const tl_manifest *manifest, tl_sink *sink, const tl_output_shard *shard,
                         uint64_t *start, tl_error *error);

/* Writes up to TL_MOST_RUNS files, each to a sink that has `write_at`, after the bytes used.
 * Without a feed they are written at once. */
tl_status tl_write_shards(tl_writer *writer, tl_sink *const *sinks, const tl_manifest *manifest,
                          const tl_output_shard *shards, size_t count, const tl_feed *feed,
                          tl_error *error);

#endif
