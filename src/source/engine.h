/* An engine moves ranges of a source into memory. It knows nothing of tensors. */
#ifndef TL_SOURCE_ENGINE_H
#define TL_SOURCE_ENGINE_H

#include <sys/uio.h>

#include "memory/buffer.h"
#include "os/cancel.h"
#include "source/strategy.h"

typedef struct tl_read tl_read;

typedef struct tl_engine_ops {
    /* Starts a read, and returns true if it is over already. Otherwise `reap` will return it. */
    bool (*submit)(tl_read *read);
    /* These three are NULL for an engine whose reads are always over when `submit` returns. */
    int (*open)(size_t depth, void **state);  /* Returns 0 or a negative errno. */
    tl_read *(*reap)(void *state, bool wait); /* Never fails; NULL only without `wait`. */
    void (*close)(void *state);               /* With no read in flight. */
    bool (*may_keep)(const void *state);      /* Optional. Whether it could serve another load. */
} tl_engine_ops;

/* One thread's reads in flight. It starts zeroed but for any context, and is opened for the first
 * read that needs it. */
typedef struct tl_queue {
    tl_context *context;
    const tl_engine_ops *engine;
    void *state;
    size_t depth;
    bool was_refused;
} tl_queue;

/* Does nothing to one that is open. Returns 0 or a negative errno. */
int tl_queue_open(tl_queue *queue, const tl_engine_ops *engine, size_t depth);
void tl_queue_close(tl_queue *queue);

/* What reads did, for a load's report. */
typedef struct tl_stats {
    uint64_t bytes; /* Of tensors. */
    uint64_t read_bytes;
    uint64_t direct_bytes;
    uint64_t copied_bytes; /* Found in the page cache. */
    uint64_t queued_bytes; /* Read through a queue. */
    uint64_t cufile_bytes;
    uint64_t rdma_bytes;
    const char *cufile_refusal;
    const char *rdma_refusal;
    bool direct_refused;
    bool queue_refused;
} tl_stats;

void tl_stats_add(tl_stats *total, const tl_stats *part);

/* Returns the bytes that were read since `before`, or 0 if their time is no measure of the setting:
 * the engine was refused, or too many were in the page cache. */
uint64_t tl_stats_measured(const tl_stats *now, const tl_stats *before);

/* One request: the bytes from `offset` on, scattered over the vectors. */
struct tl_read {
    /* From the worker. */
    struct tl_handle *handle;
    const tl_strategy *strategy;
    tl_queue *queue;
    tl_cancel_check cancel_check; /* For a read that may take long to end by itself. */
    tl_error *failure;            /* Shared with the worker's other reads. */

    /* From the source. */
    const tl_engine_ops *engine;
    size_t block;                   /* What offsets and lengths must be multiples of. */
    size_t alignment;               /* What addresses must be multiples of. */
    bool reaches_device;            /* The vectors may lie on the load's device. */
    bool is_cached;                 /* It copies from memory, and so is no load on the storage. */
    bool faults_in;                 /* The engine faults pages in as their bytes arrive. */
    const unsigned char *in_memory; /* The range, if it lies there. Then nothing is to be read. */
    int descriptor;                 /* These two are the source's own. */
    int route;

    /* From the scattering. */
    uint64_t offset;
    const struct iovec *vectors;
    int vector_count;
    size_t needed;         /* The vectors may reach further, even past the end of the file. */
    bool is_view;          /* The one vector is a mapping of the range, to be populated. */
    tl_buffer *buffers[2]; /* The first tensor's and the staging. Either may be NULL. */

    /* From the engine. It fails with a status that `failure` describes, or leaves it to the source
     * to explain a code: an errno, ENODATA if the file ended early, or one of cuFile's. */
    tl_status status;
    int code;
    tl_stats stats;
    bool must_retry; /* It was refused, and the source has another way. */
    size_t done;
    int interruptions; /* In a row. */
    struct iovec partial;
};

#endif
