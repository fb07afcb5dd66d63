/* SHA-256 cannot be split, and the file's and the payload's share no state. So each batch of
 * pieces goes to two threads, while the stream reads the next. */
#include <tensorlift/hash.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/sha256.h"
#include "load/pieces.h"
#include "model/model.h"
#include "os/machine.h"
#include "os/thread_group.h"

#define WINDOW_START TL_MIB
#define WINDOW_END (WINDOW_START + 64 * TL_KIB)
#define BATCH_BYTES (48 * TL_MIB)

enum {
    BATCH_PIECES = 4096
};

enum {
    WHOLE,
    PAYLOAD,
    WINDOW,
    DIGEST_COUNT
};

typedef struct hasher {
    tl_sha256 digests[DIGEST_COUNT];
    uint64_t begins[DIGEST_COUNT]; /* The range of the file that each covers. */
    uint64_t ends[DIGEST_COUNT];
    uint64_t offset; /* Of the batch. */
    uint64_t bytes;
    size_t count;
    tl_canceller canceller;
    tl_tensor *tensors[BATCH_PIECES];
} hasher;

static void absorb(hasher *hasher, size_t digest, uint64_t offset, const char *bytes, size_t size) {
    uint64_t begin = tl_max(offset, hasher->begins[digest]);
    uint64_t end = tl_min(offset + size, hasher->ends[digest]);
    if (begin < end)
        tl_sha256_add(&hasher->digests[digest], bytes + (begin - offset), end - begin);
}

static tl_status absorb_batch(void *context, size_t digest, tl_error *error) {
    (void)error;
    hasher *hasher = context;
    uint64_t offset = hasher->offset;
    for (size_t i = 0; i < hasher->count; i++) {
        size_t size = tl_tensor_describe(hasher->tensors[i])->size;
        absorb(hasher, digest, offset, tl_tensor_data(hasher->tensors[i]), size);
        offset += size;
    }
    return TL_OK;
}

static void drop_batch(hasher *hasher) {
    while (hasher->count > 0)
        tl_tensor_free(hasher->tensors[--hasher->count]);
    hasher->offset += hasher->bytes;
    hasher->bytes = 0;
}

static tl_status absorb_tensors(hasher *hasher, const tl_model *model,
                                const tl_hash_options *options, tl_error *error) {
    tl_load_options reading = {.budget = BATCH_BYTES + 16 * TL_MIB,
                               .progress = options->progress,
                               .progress_context = options->progress_context};
    uint64_t batch_bytes = tl_fit_memory(BATCH_BYTES);
    tl_piece_stream *stream = NULL;
    tl_status status = tl_piece_stream_open(model, model->tensors, model->tensor_count, NULL,
                                            reading, &stream, error);
    for (bool is_over = false; status == TL_OK && !is_over;) {
        tl_tensor *tensor = NULL;
        status = tl_piece_stream_next(stream, &tensor, error);
        is_over = !tensor;
        if (tensor) {
            hasher->tensors[hasher->count++] = tensor;
            hasher->bytes += tl_tensor_describe(tensor)->size;
        }
        if (is_over || hasher->bytes >= batch_bytes || hasher->count == BATCH_PIECES) {
            tl_run_tasks(&(tl_tasks){absorb_batch, hasher, DIGEST_COUNT,
                                     .threads = hasher->bytes > TL_MIB ? 2 : 1},
                         NULL);
            drop_batch(hasher);
        }
    }
    tl_piece_stream_close(stream);
    hasher->canceller.done = model->bytes;
    return status;
}

/* For the header, and for whatever follows the tensors in a file that was opened leniently. */
static tl_status absorb_up_to(hasher *hasher, const tl_shard *shard, uint64_t end,
                              tl_error *error) {
    size_t capacity = tl_min(end - hasher->offset, 4 * TL_MIB);
    char *bytes = tl_allocate(capacity, 1);
    tl_status status = bytes ? TL_OK : tl_fail_memory(error);
    while (hasher->offset < end && status == TL_OK) {
        size_t size = tl_min(end - hasher->offset, capacity);
        status = tl_source_read(shard->source, bytes, size, hasher->offset,
                                tl_cancel_check_of(&hasher->canceller), error);
        for (size_t digest = 0; digest < DIGEST_COUNT && status == TL_OK; digest++)
            absorb(hasher, digest, hasher->offset, bytes, size);
        hasher->offset += size;
    }
    free(bytes);
    return status;
}

static void abbreviate(char *to, size_t capacity, const char *hex) {
    for (size_t i = 0; i + 1 < capacity; i++)
        to[i] = (char)(hex[i] >= 'a' ? hex[i] - 'a' + 'A' : hex[i]);
}

static tl_status conclude(hasher *hasher, tl_hashes *hashes, tl_error *error) {
    char window[TL_SHA256_DIGITS + 1];
    char *const results[] = {hashes->sha256, hashes->payload_sha256, window};
    for (size_t digest = 0; digest < DIGEST_COUNT; digest++) {
        tl_status status = tl_sha256_finish(&hasher->digests[digest], results[digest], error);
        if (status != TL_OK)
            return status;
    }
    if (hasher->ends[WHOLE] >= 2 * TL_MIB)
        abbreviate(hashes->autov1, sizeof hashes->autov1, window);
    abbreviate(hashes->autov2, sizeof hashes->autov2, hashes->sha256);
    abbreviate(hashes->autov3, sizeof hashes->autov3, hashes->payload_sha256);
    return TL_OK;
}

static tl_status run(hasher *hasher, const tl_model *model, const tl_hash_options *options,
                     tl_hashes *hashes, tl_error *error) {
    const tl_shard *shard = model->shards;
    hasher->canceller =
        tl_canceller_of(options->progress, options->progress_context, 0, model->bytes);
    hasher->begins[PAYLOAD] = tl_header_data_offset(shard->header);
    hasher->begins[WINDOW] = WINDOW_START;
    hasher->ends[WHOLE] = hasher->ends[PAYLOAD] = shard->info.size;
    hasher->ends[WINDOW] = WINDOW_END;
    tl_status status = absorb_up_to(hasher, shard, hasher->begins[PAYLOAD], error);
    if (status == TL_OK && tl_model_is_verbatim(model))
        status = absorb_tensors(hasher, model, options, error);
    if (status == TL_OK)
        status = absorb_up_to(hasher, shard, hasher->ends[WHOLE], error);
    return status == TL_OK ? conclude(hasher, hashes, error) : status;
}

tl_status tl_hash(const tl_model *model, const tl_hash_options *given, tl_hashes *hashes,
                  tl_error *error) {
    if (!model || !hashes)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_hash needs a model and an output");
    memset(hashes, 0, sizeof *hashes);
    tl_hash_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_hash_options", error);
    if (status != TL_OK || (status = tl_model_require_files(model, "a hash", error)) != TL_OK)
        return status;
    if (model->shard_count != 1 ||
        model->tensor_count != tl_header_tensor_count(model->shards->header))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "%s: hashes belong to one whole file; name a shard instead",
                       tl_show_string(model->path).text);
    hasher *hasher = tl_allocate_zeroed(1, sizeof *hasher);
    if (!hasher)
        return tl_fail_memory(error);
    status = run(hasher, model, &options, hashes, error);
    for (size_t digest = 0; digest < DIGEST_COUNT; digest++)
        tl_sha256_drop(&hasher->digests[digest]);
    free(hasher);
    return status;
}
