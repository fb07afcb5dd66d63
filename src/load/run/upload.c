/* Each copy costs microseconds, so spans that are neighbours on both sides go as one. */
#include "load/run/upload.h"

#include "load/run/span.h"

typedef struct uploader {
    tl_batch batch;
    /* The copy that is being put together. */
    const tl_buffer *buffer;
    unsigned char *to;
    const unsigned char *from;
    size_t size;
    /* The room is filled from below, and from above for rows that are reversed. */
    struct iovec room;
    size_t low;
    size_t high;
} uploader;

static void flush(uploader *uploader) {
    tl_batch_upload(&uploader->batch, uploader->to, uploader->from, uploader->size);
    uploader->size = 0;
}

static inline void add(uploader *uploader, const tl_buffer *buffer, unsigned char *to,
                       const unsigned char *from, size_t size) {
    bool may_join = uploader->size > 0 && buffer == uploader->buffer;
    if (may_join && to == uploader->to + uploader->size &&
        from == uploader->from + uploader->size) {
        uploader->size += size;
        return;
    }
    if (!may_join || to + size != uploader->to || from + size != uploader->from)
        flush(uploader);
    uploader->buffer = buffer;
    uploader->to = to;
    uploader->from = from;
    uploader->size += size;
}

static inline unsigned char *take_room(uploader *uploader, size_t size, bool from_above) {
    if (size > uploader->high - uploader->low) {
        flush(uploader);
        tl_batch_wait(&uploader->batch);
        uploader->low = 0;
        uploader->high = uploader->room.iov_len;
    }
    size_t offset = from_above ? (uploader->high -= size) : (uploader->low += size) - size;
    return (unsigned char *)uploader->room.iov_base + offset;
}

static void upload_tensor(uploader *uploader, const tl_chunk *chunk, const tl_tensor *tensor,
                          tl_finder *finder) {
    const tl_grid *grid = tensor->layout.grid;
    bool is_cast = tl_tensor_is_cast(tensor);
    bool is_reversed = grid && grid->axes[0].target_stride < 0;
    /* A cast makes an element eight times as large at most. */
    size_t most = is_cast ? tl_round_down(uploader->room.iov_len / 8, 8)
                  : grid  ? uploader->room.iov_len
                          : SIZE_MAX;
    tl_spans walk = tl_spans_of(chunk, tensor);
    for (tl_span span; tl_next_span(&walk, &span);) {
        while (span.size > 0) {
            size_t size = tl_min(span.size, most);
            const unsigned char *bytes = tl_find(finder, span.offset, &size);
            size_t result = tl_tensor_cast_size(tensor, size);
            bool has_landed = bytes == span.memory;
            if (!has_landed && (is_cast || grid)) {
                unsigned char *packed = take_room(uploader, result, is_reversed);
                if (is_cast)
                    tl_cast_counting(packed, tensor->info->dtype, bytes, tensor->stored->dtype,
                                     size * 8 / tl_dtype_bits(tensor->stored->dtype),
                                     &tensor->sliced->loss);
                bytes = is_cast ? packed : memcpy(packed, bytes, size);
            }
            if (!has_landed)
                add(uploader, tensor->lease.buffer, span.memory, bytes, result);
            span = (tl_span){span.offset + size, span.size - size, span.memory + result};
        }
    }
}

tl_status tl_upload(const tl_copy_stream *copy_stream, const tl_chunk *chunk, const tl_read *read,
                    struct iovec room, tl_error *error) {
    uploader uploader = {.batch = tl_batch_begin(copy_stream), .room = room, .high = room.iov_len};
    tl_finder finder = {read->vectors, read->offset};
    for (size_t i = 0; i < chunk->count; i++)
        upload_tensor(&uploader, chunk, chunk->tensors[i], &finder);
    flush(&uploader);
    return tl_batch_end(&uploader.batch, error);
}
