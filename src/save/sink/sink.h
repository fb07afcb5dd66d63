/* What every kind of sink has, and what the writer and the recorder may ask of one. */
#ifndef TL_SAVE_SINK_SINK_H
#define TL_SAVE_SINK_SINK_H

#include <stdatomic.h>

#include <tensorlift/sink.h>

/* Sizes are never zero, and no range overflows. The caller keeps `used` up to date. */
typedef struct tl_sink_ops {
    /* `*offset` comes set to the bytes used. The writer needs it only without `write_at`. */
    tl_status (*append)(tl_sink *sink, const void *bytes, size_t size, uint64_t *offset,
                        tl_error *error);
    /* Any of the rest may be NULL. */
    tl_status (*write_at)(tl_sink *sink, uint64_t offset, const void *bytes, size_t size,
                          tl_error *error);
    tl_status (*read_at)(tl_sink *sink, uint64_t offset, void *bytes, size_t size, tl_error *error);
    /* Makes sure of room up to `end`, as far as that can be known beforehand. */
    tl_status (*reserve)(tl_sink *sink, uint64_t end, tl_error *error);
    /* Forgets the bytes from `end` on. */
    void (*rewind)(tl_sink *sink, uint64_t end);
    /* Moves the bytes from `offset` on up by `distance` without copying them, if it can. */
    bool (*insert)(tl_sink *sink, uint64_t offset, uint64_t distance);
    tl_status (*close)(tl_sink *sink, tl_error *error);
    /* Ends it without waiting for the storage, since what it has is about to be removed. */
    void (*abandon)(tl_sink *sink);
} tl_sink_ops;

struct tl_sink {
    const tl_sink_ops *ops;
    _Atomic uint64_t used;
    /* How many writes at once keep it busy, even with fewer CPUs. 0: it takes one at a time. */
    size_t depth;
    bool serialises_writes; /* It allows writes at once, but they only wait for each other. */
    bool is_pinned;         /* Its memory, so that a GPU can copy straight into it. */
    unsigned char *memory;  /* If it is memory, which can be filled in place once it is reserved. */
    /* May be NULL. Writes from the current context's memory, or returns false. */
    bool (*write_from_gpu)(tl_sink *sink, uint64_t offset, const void *bytes, size_t size);
    bool takes_any_gpu_range; /* Otherwise that gets only whole chunks, which are whole blocks. */
};

tl_status tl_sink_reserve(tl_sink *sink, uint64_t end, tl_error *error);

/* For a sink that has that function. It accepts NULL. */
void tl_sink_abandon(tl_sink *sink);

/* Counts the bytes up to `end` as used. Any thread may call it. */
void tl_sink_mark_used(tl_sink *sink, uint64_t end);

/* Moves the bytes from `offset` on up by `distance`. The sink has `write_at` and `read_at`. */
tl_status tl_sink_move_up(tl_sink *sink, uint64_t offset, uint64_t distance, tl_error *error);

tl_status tl_sink_check_alignment(size_t alignment, tl_error *error);

#endif
