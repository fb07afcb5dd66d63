/* A plan takes memory for each of its pieces, so they are planned a part at a time.
 *
 * A flat piece of a tensor with strides may lie all over that tensor's bytes. So such a tensor is
 * read whole, and its pieces are copied from that. */
#include "load/pieces.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/header.h"
#include "load/stream.h"
#include "load/tensor.h"

enum {
    PIECES_IN_A_PLAN = 16384
};

typedef struct entry {
    const tl_tensor_info *tensor;
    uint64_t next; /* Its first piece that is in no plan yet. */
    bool has_strides;
} entry;

struct tl_piece_stream {
    const tl_model *model;
    tl_load_options options;
    tl_load_mode mode;
    tl_stream *part;
    size_t part_left; /* Requests that it has not yet answered. */
    tl_tensor *whole; /* One with strides, whose pieces are being given. */
    uint64_t next_of_whole;
    uint64_t part_bytes;
    uint64_t unplanned; /* Requests. */
    entry *entry;       /* All before this one are planned whole. */
    entry entries[];
};

uint64_t tl_count_pieces(const tl_tensor_info *tensor) {
    return (tl_max(tl_count_elements(tensor), 1) - 1) / TL_PIECE_ELEMENTS + 1;
}

static uint64_t bytes_before(const tl_tensor_info *tensor, uint64_t piece) {
    return tl_min(piece * (TL_PIECE_ELEMENTS / 8 * tl_dtype_bits(tensor->dtype)), tensor->size);
}

static tl_slice slice_for(uint64_t piece) {
    return (tl_slice){TL_FLATTENED, (int64_t)(piece * TL_PIECE_ELEMENTS),
                      (int64_t)((piece + 1) * TL_PIECE_ELEMENTS), 1};
}

static tl_request request_next(tl_piece_stream *stream, tl_slice *slice) {
    while (stream->entry->next == tl_count_pieces(stream->entry->tensor))
        stream->entry++;
    const tl_tensor_info *tensor = stream->entry->tensor;
    uint64_t piece = stream->entry->next;
    uint64_t end = stream->entry->next =
        stream->entry->has_strides ? tl_count_pieces(tensor) : piece + 1;
    stream->part_bytes += bytes_before(tensor, end) - bytes_before(tensor, piece);
    *slice = slice_for(piece);
    return (tl_request){sizeof(tl_request), tensor->name, .slices = slice,
                        .slice_count = end - piece < tl_count_pieces(tensor)};
}

static tl_status open_part(tl_piece_stream *stream, tl_error *error) {
    tl_stream_close(stream->part);
    stream->part = NULL;
    stream->mode.bytes_before += stream->part_bytes;
    stream->part_bytes = 0;
    size_t count = tl_min(stream->unplanned, PIECES_IN_A_PLAN);
    tl_request *requests = tl_allocate(count, sizeof *requests);
    tl_slice *slices = tl_allocate(count, sizeof *slices);
    tl_status status = requests && slices ? TL_OK : tl_fail_memory(error);
    if (status == TL_OK) {
        for (size_t i = 0; i < count; i++)
            requests[i] = request_next(stream, &slices[i]);
        stream->part_left = count;
        stream->unplanned -= count;
        stream->mode.bytes_after -= stream->part_bytes;
        stream->options.requests = requests;
        stream->options.request_count = count;
        status =
            tl_stream_start(stream->model, &stream->options, stream->mode, &stream->part, error);
    }
    free(slices);
    free(requests);
    return status;
}

tl_status tl_piece_stream_open(const tl_model *model, const tl_tensor_info *const *tensors,
                               size_t count, const uint64_t *skipped, tl_load_options options,
                               tl_piece_stream **result, tl_error *error) {
    tl_piece_stream *stream = tl_allocate(sizeof *stream + count * sizeof(entry), 1);
    if (!stream)
        return tl_fail_memory(error);
    options.alignment = 8;
    *stream = (tl_piece_stream){model, options, {.is_stream = true}, .entry = stream->entries};
    for (size_t i = 0; i < count; i++) {
        uint64_t first =
            skipped ? tl_round_up(skipped[i], TL_PIECE_ELEMENTS) / TL_PIECE_ELEMENTS : 0;
        stream->entries[i] =
            (entry){tensors[i], first, tl_model_locate(model, tensors[i]).strides && first == 0};
        stream->unplanned +=
            stream->entries[i].has_strides ? 1 : tl_count_pieces(tensors[i]) - first;
        stream->mode.bytes_after += tensors[i]->size - bytes_before(tensors[i], first);
    }
    tl_status status = open_part(stream, error);
    if (status == TL_OK)
        *result = stream;
    else
        free(stream);
    return status;
}

static tl_status take_next(tl_piece_stream *stream, tl_tensor **tensor, tl_error *error) {
    tl_status status =
        stream->part_left == 0 && stream->unplanned > 0 ? open_part(stream, error) : TL_OK;
    stream->part_left -= stream->part_left > 0;
    return status == TL_OK ? tl_stream_next(stream->part, tensor, error) : status;
}

tl_status tl_piece_stream_next(tl_piece_stream *stream, tl_tensor **piece, tl_error *error) {
    *piece = NULL;
    if (!stream->whole) {
        tl_status status = take_next(stream, piece, error);
        if (!*piece || tl_count_pieces(tl_tensor_describe(*piece)) == 1)
            return status;
        stream->whole = *piece;
        stream->next_of_whole = 0;
    }
    tl_slice slice = slice_for(stream->next_of_whole++);
    tl_status status = tl_tensor_copy_flat(stream->whole, &slice, piece, error);
    if (stream->next_of_whole == tl_count_pieces(stream->whole->stored)) {
        tl_tensor_free(stream->whole);
        stream->whole = NULL;
    }
    return status;
}

void tl_piece_stream_close(tl_piece_stream *stream) {
    if (!stream)
        return;
    tl_tensor_free(stream->whole);
    tl_stream_close(stream->part);
    free(stream);
}
