#include "load/pieces.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/header.h"

uint64_t tl_count_pieces(const tl_tensor_info *tensor) {
    return (tl_max(tl_count_elements(tensor), 1) - 1) / TL_PIECE_ELEMENTS + 1;
}

/* Returns how many requests that makes. */
static size_t request_pieces(const tl_tensor_info *const *tensors, const uint64_t *skipped,
                             size_t count, tl_request *requests, tl_slice *slice) {
    tl_request *request = requests;
    for (size_t i = 0; i < count; i++) {
        uint64_t pieces = tl_count_pieces(tensors[i]);
        uint64_t first =
            skipped ? tl_round_up(skipped[i], TL_PIECE_ELEMENTS) / TL_PIECE_ELEMENTS : 0;
        for (uint64_t piece = first; piece < pieces; piece++, request++) {
            *request = (tl_request){.struct_size = sizeof *request, .name = tensors[i]->name};
            if (pieces == 1)
                continue;
            *slice = (tl_slice){TL_FLATTENED, (int64_t)(piece * TL_PIECE_ELEMENTS),
                                (int64_t)((piece + 1) * TL_PIECE_ELEMENTS), 1};
            request->slices = slice++;
            request->slice_count = 1;
        }
    }
    return (size_t)(request - requests);
}

tl_status tl_stream_pieces(const tl_model *model, const tl_tensor_info *const *tensors,
                           size_t count, tl_load_options options, tl_stream **stream,
                           tl_error *error) {
    return tl_stream_pieces_from(model, tensors, NULL, count, options, stream, error);
}

tl_status tl_stream_pieces_from(const tl_model *model, const tl_tensor_info *const *tensors,
                                const uint64_t *skipped, size_t count, tl_load_options options,
                                tl_stream **stream, tl_error *error) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += tl_count_pieces(tensors[i]);
    tl_request *requests = tl_allocate(total, sizeof *requests);
    tl_slice *slices = tl_allocate(total, sizeof *slices);
    tl_status status = requests && slices ? TL_OK : tl_fail_memory(error);
    if (status == TL_OK) {
        options.struct_size = sizeof options;
        options.requests = requests;
        options.request_count = request_pieces(tensors, skipped, count, requests, slices);
        options.alignment = 8;
        status = tl_stream_open(model, &options, stream, error);
    }
    free(slices);
    free(requests);
    return status;
}
