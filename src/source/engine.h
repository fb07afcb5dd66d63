/* An engine moves ranges of files into memory. It knows nothing of tensors. */
#ifndef TL_SOURCE_ENGINE_H
#define TL_SOURCE_ENGINE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#include <tensorlift/buffer.h>

#include "net/object.h"

/* One request: the bytes from `offset` on, scattered over the vectors. */
typedef struct tl_read {
    int descriptor;
    uint64_t offset;
    const struct iovec *vectors;
    int vector_count;
    size_t needed; /* A direct read's vectors may reach further, even past the end of the file. */
    size_t block;  /* What it must stay aligned to: 1 unless it is direct. */
    bool is_view;  /* The one vector is a mapping of the range, to be populated. */
    bool is_small; /* The whole load is, so the kernel should fetch no more than the range. */
    /* For cuFile: the file's handle, and the buffers that may be registered; any may be NULL. */
    void *cufile;
    const tl_buffer *buffers[2];
    /* For HTTP. It comes with its object, watch and error set, and has the outcome. */
    tl_fetch fetch;
    /* Kept by the engine. */
    size_t done;
    int error;         /* An errno, or a code of cuFile's; ENODATA if the file ended early. */
    int interruptions; /* In a row. */
    struct iovec partial;
} tl_read;

/* Returns how many vectors the next attempt has, at `read->offset + read->done`. */
int tl_read_remainder(tl_read *read, const struct iovec **vectors);

/* Takes an attempt's result, a size or a negative errno. Returns whether the read is over. */
bool tl_read_advance(tl_read *read, ssize_t result);

/* The state of an asynchronous engine for one thread. */
typedef struct tl_queue tl_queue;

typedef struct tl_engine_ops {
    /* Starts a read, and returns true if it is over already. Otherwise `reap` will return it. */
    bool (*submit)(tl_queue *queue, tl_read *read);
    /* These three are NULL for an engine whose reads are always over when `submit` returns. */
    int (*open)(size_t depth, tl_queue **queue);  /* Returns 0 or a negative errno. */
    tl_read *(*reap)(tl_queue *queue, bool wait); /* Never fails; NULL only without `wait`. */
    void (*close)(tl_queue *queue);               /* With no read in flight. */
} tl_engine_ops;

extern const tl_engine_ops tl_threads_engine;
extern const tl_engine_ops tl_uring_engine;
extern const tl_engine_ops tl_map_engine;
extern const tl_engine_ops tl_cufile_engine;
extern const tl_engine_ops tl_http_engine;

/* Says in a few words why the uring engine's `open` returned `result`. */
const char *tl_uring_refusal(int result);

#endif
