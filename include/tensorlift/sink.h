/* Sinks: where written bytes go. A sink takes a blob and answers with the offset where it starts.
 * One thread at a time may use a sink, except where a call says otherwise. */
#ifndef TENSORLIFT_SINK_H
#define TENSORLIFT_SINK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <tensorlift/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tl_sink tl_sink;

/* The usual alignment for blobs: a cache line, and the widest vector. */
#define TL_SINK_ALIGNMENT 64

/* Appends a blob at the next multiple of the sink's alignment, after a gap of zeros. A write of no
 * bytes gives the current offset, unaligned. A write that fails changes nothing; one that does not
 * fit is TL_ERROR_FULL. `offset` may be NULL. */
tl_status tl_sink_write(tl_sink *sink, const void *bytes, size_t size, uint64_t *offset,
                        tl_error *error);

/* Writes exactly at `offset`, which may lie past the bytes used; what it skips is left as it is.
 * On a buffer or a file, threads may write ranges that do not overlap at the same time. After an
 * I/O error the range's contents are unspecified. A sink that only appends refuses with
 * TL_ERROR_UNSUPPORTED. */
tl_status tl_sink_write_at(tl_sink *sink, uint64_t offset, const void *bytes, size_t size,
                           tl_error *error);

/* The end of the furthest write, gaps included. */
uint64_t tl_sink_used(const tl_sink *sink);

/* Ends any kind of sink, after a failure too. A file's last errors can show only here. */
tl_status tl_sink_close(tl_sink *sink, tl_error *error);

/* Storage for a buffer sink, which may be on the stack. It must not be moved while in use. */
typedef struct tl_buffer_sink {
    uint64_t reserved[16];
} tl_buffer_sink;

/* Makes a sink that writes into the caller's memory and never allocates, so closing it is
 * optional. `alignment` is a power of two, and applies to addresses, not to offsets. */
tl_status tl_buffer_sink_init(tl_buffer_sink *storage, void *memory, size_t capacity,
                              size_t alignment, tl_sink **sink, tl_error *error);
size_t tl_buffer_sink_capacity(const tl_buffer_sink *storage);

/* Makes the next blob the first again. The memory is left as it is. */
void tl_buffer_sink_reset(tl_buffer_sink *storage);

typedef struct tl_file_sink_options {
    size_t struct_size;
    uint64_t expected_size; /* Preallocate this much. Closing gives back what was not used. */
    bool direct;            /* Write whole blocks around the page cache, if the mount can. */
    bool durable;           /* Closing waits until the file and its name are on the storage. */
} tl_file_sink_options;

/* Creates a regular file, or empties one, and writes to it in place. To replace a checkpoint
 * safely, use tl_save() instead. `alignment` is a power of two. */
tl_status tl_file_sink_open(const char *path, size_t alignment, const tl_file_sink_options *options,
                            tl_sink **sink, tl_error *error);

/* A sink of the caller's own. Each function moves all the bytes, of which there is at least one,
 * and returns 0, or else an errno. They run on the calling thread unless `is_parallel` is set. */
typedef struct tl_sink_callbacks {
    size_t struct_size;
    void *context;
    uint64_t used; /* What the sink holds already. */
    /* `*offset` comes set to the bytes used. A sink that pads raises it to the blob's start. */
    int (*write)(void *context, const void *bytes, size_t size, uint64_t *offset);
    /* The rest are optional. A recorder needs `write_at`, and `read_at` to make more room. */
    int (*write_at)(void *context, uint64_t offset, const void *bytes, size_t size);
    int (*read_at)(void *context, uint64_t offset, void *bytes, size_t size);
    int (*close)(void *context);
    bool is_parallel; /* The library's threads may call `write_at` at the same time. */
} tl_sink_callbacks;

/* Copies the callbacks. If this fails, `close` is not called. */
tl_status tl_callback_sink_open(const tl_sink_callbacks *callbacks, tl_sink **sink,
                                tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
