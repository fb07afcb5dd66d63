#include "model/crc.h"

#include "base/error.h"
#include "base/heap.h"
#include "driver/zlib.h"

#define LOCAL_STEP (256 * TL_KIB) /* It stays in the CPU's cache. */
#define NETWORK_STEP (4 * TL_MIB)

typedef struct checker {
    tl_cancel_check cancel_check;
    tl_crc_verdict verdict;
} checker;

static tl_status sum(const checker *checker, const tl_source *source, uint64_t base,
                     tl_crc_range *range, tl_error *error) {
    size_t step = tl_min(range->size, source->on_network ? NETWORK_STEP : LOCAL_STEP);
    void *bytes = tl_allocate(step, 1);
    tl_status status = bytes ? TL_OK : tl_fail_memory(error);
    uint32_t crc = 0;
    for (uint64_t done = 0; status == TL_OK && done < range->size; done += step) {
        size_t size = tl_min(step, range->size - done);
        status = tl_is_cancelled(checker->cancel_check)
                     ? TL_FAIL(error, TL_ERROR_CANCELLED, "%s: the load was cancelled",
                               tl_show_string(source->path).text)
                     : tl_source_read(source, bytes, size, base + range->offset + done,
                                      checker->cancel_check, error);
        if (status == TL_OK)
            status = tl_crc32_add(&crc, bytes, size, error);
    }
    free(bytes);
    if (status == TL_OK)
        range->verdict = crc == range->crc ? TL_CRC_MATCHES : TL_CRC_DIFFERS;
    return status;
}

/* `base` is where in the source the archive starts. */
static tl_status check(checker *checker, const tl_source *source, uint64_t base,
                       tl_crc_range *const crcs[2], tl_error *error) {
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < 2; i++) {
        if (crcs[i] && crcs[i]->verdict == TL_CRC_UNCHECKED)
            status = sum(checker, source, base, crcs[i], error);
        tl_crc_verdict own = crcs[i] ? crcs[i]->verdict : TL_CRC_UNCHECKED;
        if (checker->verdict != TL_CRC_DIFFERS && own != TL_CRC_MATCHES)
            checker->verdict = own;
    }
    return status;
}

static tl_status check_tiles(checker *checker, const tl_assembly *assembly,
                             const tl_assembled_tensor *tensor, tl_error *error) {
    tl_status status = TL_OK;
    for (tl_tile *tile = tensor->tiles;
         status == TL_OK && tile < tensor->tiles + tensor->tile_count; tile++) {
        const tl_tile_bytes *bytes = NULL;
        status = tl_tile_locate(tile, assembly->shards, checker->cancel_check, &bytes, error);
        if (status == TL_OK)
            status = check(checker, assembly->shards[tile->shard].source, tile->blob_offset,
                           bytes->crcs, error);
    }
    return status;
}

tl_status tl_model_check_crcs(const tl_model *model, const tl_tensor_info *tensor,
                              tl_cancel_check cancel_check, tl_crc_verdict *verdict,
                              tl_error *error) {
    checker checker = {cancel_check, TL_CRC_MATCHES};
    tl_status status = TL_OK;
    if (tensor->size > 0 && model->assembly) {
        status = check_tiles(&checker, model->assembly,
                             tl_assembly_seek(model->assembly, tensor->offset), error);
    } else if (tensor->size > 0) {
        const tl_shard *shard = &model->shards[tensor->shard];
        tl_crc_range *crcs[2];
        tl_header_crcs(shard->header, tl_model_original(model, tensor), crcs);
        status = check(&checker, shard->source, 0, crcs, error);
    }
    *verdict = checker.verdict;
    return status;
}
