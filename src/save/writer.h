/* The one way out: runs of bytes, cut into chunks that threads gather, sum and send to a sink.
 * A save sends each file as one run, and a channel each transfer. A conversion, a pull and a
 * recorder send theirs as they come. */
#ifndef TL_SAVE_WRITER_H
#define TL_SAVE_WRITER_H

#include "format/checksum.h"
#include "memory/copy_stream.h"
#include "memory/staging.h"
#include "os/cancel.h"
#include "save/manifest/gather.h"
#include "save/sink/sink.h"

/* Some of one tensor's stored bytes. */
typedef struct tl_piece {
    tl_array source; /* Just this piece's elements. */
    tl_dtype dtype;  /* As it is stored. */
    uint64_t offset; /* In the sink. */
    uint64_t size;
    const tl_sums *sums; /* NULL if it is not to be summed. */
    uint64_t skipped;    /* The bytes of its tensor that come before it. */
} tl_piece;

typedef struct tl_writer {
    size_t threads; /* 0: as many as help. */
    tl_progress_callback progress;
    void *progress_context;
    uint64_t total;
    uint64_t done;
    tl_context *context;
    tl_canceller *canceller; /* That of a sink which may wait for long, or NULL. */
    size_t cpus;
    tl_staging staging;
    tl_copy_streams **copy_streams; /* For each GPU, from the first tensor on any. */
} tl_writer;

/* Of the options it takes `threads`, the context and the progress callback, which counts up to
 * `total`. */
void tl_writer_init(tl_writer *writer, const tl_save_options *options, uint64_t total);
void tl_writer_free(tl_writer *writer);

/* Tells the progress callback how far the writer is, and fails if that cancels. */
tl_status tl_writer_report(const tl_writer *writer, tl_error *error);

/* Pieces that follow each other without a gap. With no sink, they are only summed. */
typedef struct tl_run {
    tl_sink *sink;
    const tl_piece *pieces;
    size_t count;
} tl_run;

enum {
    TL_MOST_RUNS = 64
};

/* Sends runs to different sinks at once. */
tl_status tl_writer_send_runs(tl_writer *writer, const tl_run *runs, size_t count, tl_error *error);

static inline tl_status tl_writer_send(tl_writer *writer, tl_sink *sink, const tl_piece *pieces,
                                       size_t count, tl_error *error) {
    return tl_writer_send_runs(writer, &(tl_run){sink, pieces, count}, 1, error);
}

#endif
