#include "model/tile.h"

#include <stdatomic.h>

#include "base/error.h"
#include "base/heap.h"
#include "source/gather.h"

tl_tile tl_tile_of(const tl_header *header, const tl_tensor_info *tensor, uint32_t shard,
                   uint64_t offset) {
    return (tl_tile){tensor->name,  tensor->dtype,    shard,  tensor->rank,
                     tensor->shape, .header = header, tensor, .blob_offset = offset};
}

tl_tile tl_tile_of_blob(const tl_dcp_blob *blob) {
    return (tl_tile){blob->name,
                     blob->dtype,
                     blob->file,
                     blob->rank,
                     blob->shape,
                     blob->start,
                     blob->whole,
                     .blob_offset = blob->offset,
                     .blob_size = blob->size};
}

/* Returns NULL when memory runs out. */
static tl_tile_bytes *describe(const tl_tile *tile, const tl_header *header,
                               const tl_tensor_info *stored) {
    tl_tile_bytes *bytes = tl_allocate_zeroed(sizeof *bytes + tile->rank * sizeof(uint64_t), 1);
    if (!bytes)
        return NULL;
    bytes->offset = tile->blob_offset + header->data_offset + stored->offset;
    const uint64_t *strides = tl_header_strides(header, stored);
    uint64_t element = tl_element_size(tile->dtype);
    for (uint64_t i = tile->rank, row_major = element; i-- > 0;) {
        bytes->strides[i] = strides ? strides[i] * element : row_major;
        row_major *= tile->shape[i] / tl_values_per_element(tile->dtype, tile->rank, i);
    }
    tl_header_crcs(header, stored, bytes->crcs);
    bytes->encoding = tl_header_encoding(header, stored);
    for (size_t i = 0; header != tile->header && i < 2; i++) {
        const tl_crc_range *crc = bytes->crcs[i];
        if (crc) {
            bytes->own_crcs[i] = (tl_crc_range){crc->offset, crc->size, .crc = crc->crc};
            bytes->crcs[i] = &bytes->own_crcs[i];
        }
    }
    return bytes;
}

static bool is_tile(const tl_tensor_info *stored, const tl_tile *tile) {
    return stored && stored->dtype == tile->dtype && stored->rank == tile->rank &&
           (tile->rank == 0 ||
            memcmp(stored->shape, tile->shape, tile->rank * sizeof(uint64_t)) == 0);
}

static tl_status read_blob(const tl_tile *tile, const tl_shard *shard, tl_cancel_check cancel_check,
                           tl_tile_bytes **bytes, tl_error *error) {
    tl_header *header = NULL;
    tl_status status = tl_shard_read_blob(shard, tile->blob_offset, tile->blob_size, (tl_text){0},
                                          cancel_check, &header, error);
    if (status != TL_OK)
        return status;
    const tl_tensor_info *stored =
        tl_header_find(header, header->is_pytorch ? TL_LITERAL(TL_BARE_TENSOR_NAME) : tile->name);
    if (!is_tile(stored, tile))
        status = TL_FAIL(error, TL_ERROR_FORMAT, "%s: tensor \"%s\": %s",
                         tl_show_string(shard->path).text, tl_show(tile->name).text,
                         header->refusal_count > 0
                             ? header->refusals->reason
                             : "what this file has of it is not what the metadata says");
    else if (!(*bytes = describe(tile, header, stored)))
        status = tl_fail_memory(error);
    tl_header_free(header);
    return status;
}

/* Threads that get here together all do the work, and the first to finish wins. No lock, so no
 * trouble in a forked child. */
tl_status tl_tile_locate(tl_tile *tile, const tl_shard *shards, tl_cancel_check cancel_check,
                         const tl_tile_bytes **bytes, tl_error *error) {
    tl_tile_bytes *known = tile->bytes;
    tl_tile_bytes *made = NULL;
    tl_status status = TL_OK;
    if (!known && !tile->header)
        status = read_blob(tile, &shards[tile->shard], cancel_check, &made, error);
    else if (!known && !(made = describe(tile, tile->header, tile->stored)))
        status = tl_fail_memory(error);
    if (made && !atomic_compare_exchange_strong(&tile->bytes, &known, made))
        free(made);
    *bytes = tile->bytes;
    return status;
}
