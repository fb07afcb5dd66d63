/* A source is where the bytes of one file come from: a local file or a URL. It stands for the file
 * as it was when it was opened, and any number of threads may use it. */
#ifndef TL_SOURCE_SOURCE_H
#define TL_SOURCE_SOURCE_H

#include "source/engine.h"
#include "source/strategy.h"

typedef struct tl_source_ops tl_source_ops;

/* A kind's own struct starts with this. */
typedef struct tl_source {
    const tl_source_ops *ops;
    const char *path;
    uint64_t size;
    uint64_t version; /* Another version of the file is likely to have another number. */
    uint64_t drive;   /* Sources with different numbers can be read at once, each at full speed. */
    bool on_network;
    size_t connections; /* If each request takes one: how many to make at once. Otherwise 0. */
} tl_source;

/* A source while one load has it open. A kind's own struct starts with this. */
typedef struct tl_handle {
    const tl_source *source;
    size_t block; /* The most that a read of it may have to be aligned to. */
} tl_handle;

/* What a load is about to read, for choosing how. */
typedef struct tl_workload {
    const char *path; /* The model's. */
    const tl_load_options *options;
    tl_source *const *sources; /* Of all the model's shards. */
    size_t source_count;
    size_t drive_count; /* So many are read at once. */
    tl_handle *first;   /* Where reading starts. NULL if none of the sources is read. */
    uint64_t stored_bytes;
    uint64_t bytes;       /* What those are after any cast. */
    uint64_t owned_bytes; /* The part of that which needs new memory. */
    uint64_t budget;      /* The most that may be read ahead of the caller. */
    uint64_t ranges;      /* Near ones count as one, and their gaps as `range_bytes`. */
    uint64_t range_bytes;
    bool is_stream;
    bool is_plain;       /* Nearly all of it is large tensors that need no work once read. */
    uint64_t samples[8]; /* Offsets that are wanted, spread over the first source. */
    size_t sample_count;
} tl_workload;

/* Returns about how many reads it takes. */
static inline uint64_t tl_count_reads(const tl_workload *workload, size_t request_size) {
    return workload->ranges + workload->range_bytes / request_size;
}

/* Every error names the file. A kind may leave out the functions that say "optional". */
struct tl_source_ops {
    /* Opens the file at `path`, and fills `head` with its first bytes, as far as the file goes.
     * `context` is what the kind's resolver set up for the whole model. */
    tl_status (*open)(void *context, const char *path, struct iovec head,
                      tl_cancel_check cancel_check, tl_source **source, tl_error *error);
    /* Optional. Closes what it keeps open between calls, unless it may hold that. */
    void (*close)(tl_source *source, bool may_hold);
    /* Reads exactly `size` bytes, outside any load. */
    tl_status (*read)(const tl_source *source, void *bytes, size_t size, uint64_t offset,
                      tl_cancel_check cancel_check, tl_error *error);
    /* Optional. The same for so many ranges that are `stride` apart, which it puts end to end. */
    tl_status (*read_rows)(const tl_source *source, void *bytes, size_t size, uint64_t offset,
                           size_t count, uint64_t stride, tl_error *error);
    /* Before `close`: fails with TL_ERROR_CHANGED unless the path still leads to this file. */
    tl_status (*check)(const tl_source *source, tl_cancel_check cancel_check, tl_error *error);
    /* Optional. After a load: finds a change that its last reads could not see. */
    tl_status (*confirm)(const tl_source *source, tl_cancel_check cancel_check, tl_error *error);
    /* Optional. As tl_buffer_map(). */
    tl_status (*map)(const tl_source *source, uint64_t offset, size_t size, bool is_sparse,
                     tl_buffer **buffer, tl_error *error);
    /* Optional. Whether samples from all over it are in the page cache. */
    bool (*is_cached)(const tl_source *source);

    /* Completes a strategy that has the caller's options and leaves all to the calling thread. */
    tl_status (*choose_strategy)(tl_strategy *strategy, const tl_workload *workload,
                                 tl_error *error);
    tl_status (*open_handle)(const tl_source *source, const tl_strategy *strategy,
                             tl_handle **handle, tl_error *error);
    void (*close_handle)(tl_handle *handle); /* Optional. */
    /* These two frame each read of a load, on any worker, and report in `read->failure`. The first
     * sets its engine and what that needs, and opens the queue if the engine has one. */
    tl_status (*prepare)(tl_read *read, uint64_t begin, uint64_t end);
    /* Optional, and only if the status is good. It sets the stats, or else `read->must_retry`. */
    tl_status (*complete)(tl_read *read);
};

/* Allocates a kind's struct of `size` bytes, zeroed but for the ops and a copy of the path. */
void *tl_source_create(const tl_source_ops *ops, size_t size, const char *path);

/* These call the optional functions. The first two accept NULL. */
void tl_source_close(tl_source *source, bool may_hold);
void tl_source_free(tl_source *source);
tl_status tl_source_map(const tl_source *source, uint64_t offset, size_t size, bool is_sparse,
                        tl_buffer **buffer, tl_error *error);

static inline tl_status tl_source_read(const tl_source *source, void *bytes, size_t size,
                                       uint64_t offset, tl_cancel_check cancel_check,
                                       tl_error *error) {
    return size ? source->ops->read(source, bytes, size, offset, cancel_check, error) : TL_OK;
}

#endif
