/* The input is the text of a delta's index, a NUL, and its blocks. What is accepted must patch a
 * tensor, and some of its columns, alike and within their memory. */
#include "delta/delta.h"
#include "base/heap.h"
#include "fuzz.h"

#define LARGEST_TENSOR (64 * TL_KIB)

static tl_text compress(tl_text text) {
    const tl_zstd *zstd = NULL;
    require(tl_zstd_start(&zstd, NULL) == TL_OK);
    void *compressor = zstd->create_compressor();
    char *frame = malloc(zstd->bound(text.size));
    size_t size = zstd->compress(compressor, frame, zstd->bound(text.size), text.data, text.size);
    zstd->free_compressor(compressor);
    return (tl_text){frame, size};
}

static bool touch(void *context, const tl_changes *changes) {
    const uint64_t *words = context;
    for (size_t i = 0; changes->positions && i < changes->count; i++)
        require(changes->positions[i] < *words);
    require(changes->positions || changes->first + changes->count <= *words);
    return true;
}

static unsigned char *patch(const tl_delta *delta, tl_part part) {
    tl_apply_options options = {sizeof options, .no_verify = true};
    uint64_t words = part.size / tl_word_size(part.dtype);
    part.data = calloc(part.size, 1);
    require(tl_delta_apply(&delta, 1, &part, 1, &options, NULL) == TL_OK);
    require(tl_delta_visit(delta, &part, touch, &words, NULL) == TL_OK);
    return part.data;
}

static void patch_tensor(const tl_delta *delta, const tl_tensor_info *info) {
    tl_part part = {sizeof part, info->name,  info->dtype,
                    info->rank,  info->shape, .size = info->size};
    unsigned char *whole = patch(delta, part);
    if (info->rank == 2 && info->shape[1] > 1 && tl_dtype_bits(info->dtype) >= 8) {
        uint64_t word = tl_word_size(info->dtype);
        uint64_t row = (info->shape[1] - 1) * word;
        part.start = (uint64_t[]){0, 1};
        part.count = (uint64_t[]){info->shape[0], info->shape[1] - 1};
        part.size = info->shape[0] * row;
        unsigned char *columns = patch(delta, part);
        for (uint64_t i = 0; i < info->shape[0]; i++)
            require(memcmp(columns + i * row, whole + i * (row + word) + word, row) == 0);
        free(columns);
    }
    free(whole);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t length = strnlen((const char *)data, size);
    tl_text index = compress((tl_text){(const char *)data, length});
    length += length < size;
    tl_text blocks = {(const char *)data + length, size - length};
    tl_delta *delta = calloc(1, sizeof *delta);
    delta->info = (tl_delta_info){tl_concatenate("delta", "", ""), .size = size % 2 * size};
    tl_error error;
    if (tl_delta_index_parse(&delta->index, index, &blocks, 1, &error) != TL_OK ||
        tl_delta_index_finish(&delta->index, &error) != TL_OK ||
        tl_delta_validate(&delta, &error) != TL_OK) {
        require_printable(&error);
    } else {
        const tl_delta_tensor *tensor = NULL;
        for (size_t i = 0; (tensor = tl_delta_get(delta, i)); i++) {
            if (tensor->result && tensor->result->size > 0 &&
                tensor->result->size <= LARGEST_TENSOR)
                patch_tensor(delta, tensor->result);
        }
    }
    tl_delta_close(delta);
    free((char *)index.data);
    return 0;
}
