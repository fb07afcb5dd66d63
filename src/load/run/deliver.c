#include "load/run/deliver.h"

#include <string.h>

#include "load/run/patch.h"
#include "memory/copy.h"

static void sum(const tl_chunk *chunk, const tl_planned_tensor *tensor, tl_finder *finder) {
    uint64_t end = tl_min(chunk->end, tensor->end);
    for (uint64_t at = tl_max(chunk->begin, tensor->begin); at < end;) {
        size_t size = end - at;
        const unsigned char *bytes = tl_find(finder, at, &size);
        tl_sums_add(&tensor->check->sums, at - tensor->check->base, bytes, size);
        at += size;
    }
}

/* Casts or moves `size` stored bytes. A step along the last dimension makes spans of one element,
 * for which a call to memmove() is too slow. */
static inline void convert(const tl_planned_tensor *tensor, bool is_cast, unsigned char *to,
                           const unsigned char *from, size_t size) {
    tl_dtype stored = tensor->stored->dtype;
    if (is_cast)
        tl_cast_counting(to, tensor->info->dtype, from, stored, size * 8 / tl_dtype_bits(stored),
                         &tensor->sliced->loss);
    else if (size == 2)
        memmove(to, from, 2);
    else if (size == 4)
        memmove(to, from, 4);
    else if (to != from)
        memmove(to, from, size);
}

/* What is to be cast lies in staging, and so in one piece. */
static void store(const tl_chunk *chunk, const tl_planned_tensor *tensor, tl_finder *finder,
                  bool is_non_temporal) {
    bool is_cast = tl_is_cast(tensor);
    tl_spans walk = tl_spans_of(chunk, tensor);
    for (tl_span span; tl_next_span(&walk, &span);) {
        while (span.size > 0) {
            size_t size = span.size;
            const unsigned char *bytes = tl_find(finder, span.offset, &size);
            if (is_non_temporal && !is_cast && size > 4 && bytes != span.memory)
                tl_copy_non_temporal(span.memory, bytes, size);
            else
                convert(tensor, is_cast, span.memory, bytes, size);
            span.offset += size;
            span.size -= size;
            span.memory += is_cast ? 0 : size;
        }
    }
}

/* Each write costs microseconds, so spans that are neighbours on both sides go as one, and so do
 * those of one size that are equally far apart. */
typedef struct packer {
    tl_writes *writes;
    const tl_destination_ops *ops;
    tl_status status;
    tl_error *error;
    /* The write that is being put together. */
    const tl_buffer *buffer;
    tl_rows rows;
    /* The room is filled from below, and from above for rows that are reversed. */
    struct iovec room;
    size_t low;
    size_t high;
} packer;

static void flush(packer *packer) {
    if (packer->rows.count > 0 && packer->status == TL_OK)
        packer->ops->write(packer->writes, &packer->rows);
    packer->rows.count = 0;
}

static void submit(packer *packer) {
    flush(packer);
    if (packer->writes->is_pending)
        packer->ops->submit(packer->writes);
}

/* Returns false if one write cannot have both. */
static inline bool extend(tl_rows *rows, unsigned char *to, const unsigned char *from,
                          size_t size) {
    bool follows = from == rows->from + rows->count * rows->size;
    size_t distance = (uintptr_t)to - (uintptr_t)rows->to;
    if (rows->count == 1 && follows && distance == rows->size) {
        rows->size += size;
    } else if (rows->count == 1 && to + size == rows->to && from + size == rows->from) {
        *rows = (tl_rows){to, from, rows->size + size, .count = 1};
    } else {
        rows->pitch = rows->count == 1 ? distance : rows->pitch;
        if (!follows || size != rows->size || rows->pitch > INT32_MAX ||
            distance != rows->count * rows->pitch)
            return false;
        rows->count++;
    }
    return true;
}

static inline void add(packer *packer, const tl_buffer *buffer, unsigned char *to,
                       const unsigned char *from, size_t size) {
    if (packer->rows.count > 0 && buffer == packer->buffer && extend(&packer->rows, to, from, size))
        return;
    flush(packer);
    packer->buffer = buffer;
    packer->rows = (tl_rows){to, from, size, .count = 1};
}

static inline unsigned char *take_room(packer *packer, size_t size, bool from_above) {
    if (size > packer->high - packer->low) {
        submit(packer);
        if (packer->writes->is_pending)
            packer->status = packer->ops->finish(packer->writes, packer->error);
        packer->low = 0;
        packer->high = packer->room.iov_len;
    }
    size_t offset = from_above ? (packer->high -= size) : (packer->low += size) - size;
    return (unsigned char *)packer->room.iov_base + offset;
}

static void pack(packer *packer, const tl_chunk *chunk, const tl_planned_tensor *tensor,
                 tl_finder *finder) {
    const tl_grid *grid = tensor->layout.grid;
    bool is_cast = tl_is_cast(tensor);
    bool is_reversed = grid && grid->axes[0].target_stride < 0;
    /* A cast makes an element eight times as large at most. */
    size_t most = is_cast ? tl_round_down(packer->room.iov_len / 8, 8)
                  : grid  ? packer->room.iov_len
                          : SIZE_MAX;
    tl_spans walk = tl_spans_of(chunk, tensor);
    for (tl_span span; tl_next_span(&walk, &span);) {
        while (span.size > 0) {
            size_t size = tl_min(span.size, most);
            const unsigned char *bytes = tl_find(finder, span.offset, &size);
            size_t result = tl_cast_size(tensor, size);
            bool has_landed = bytes == span.memory;
            if (!has_landed && (is_cast || grid)) {
                unsigned char *packed = take_room(packer, result, is_reversed);
                convert(tensor, is_cast, packed, bytes, size);
                bytes = packed;
            }
            if (!has_landed)
                add(packer, tensor->lease.buffer, span.memory, bytes, result);
            span = (tl_span){span.offset + size, span.size - size, span.memory + result};
        }
    }
}

/* In ascending order, a span that landed too high is summed, patched and moved before anything
 * overwrites it. */
tl_status tl_deliver(const tl_chunk *chunk, const tl_read *read, struct iovec room,
                     bool is_non_temporal, tl_writes *writes, tl_error *error) {
    const tl_destination_ops *ops = writes->destination->ops;
    packer packer = {writes, ops, TL_OK, error, .room = room, .high = room.iov_len};
    tl_finder for_sums = {read->vectors, read->offset};
    tl_finder for_spans = for_sums;
    tl_codec *codec = NULL;
    for (size_t i = 0; packer.status == TL_OK && i < chunk->count; i++) {
        const tl_planned_tensor *tensor = chunk->tensors[i];
        tl_finder for_patches = for_sums;
        if (tensor->check)
            sum(chunk, tensor, &for_sums);
        if (tl_has_patches(tensor))
            packer.status = tl_patch_chunk(chunk, tensor, for_patches, &codec, error);
        if (!ops->is_addressable)
            pack(&packer, chunk, tensor, &for_spans);
        else if (!read->is_view)
            store(chunk, tensor, &for_spans, is_non_temporal);
    }
    tl_codec_free(codec);
    submit(&packer);
    return packer.status;
}
