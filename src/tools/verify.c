#include <tensorlift/verify.h>

#include <strings.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/sha256.h"
#include "format/header.h"
#include "format/payload_hash.h"
#include "load/pieces.h"
#include "load/plan/check.h"
#include "load/tensor.h"

#define BUDGET (128 * TL_MIB)

typedef struct verifier {
    const tl_model *model;
    tl_verify_options options;
    tl_piece_stream *stream;
    tl_findings findings;
    tl_error mismatch; /* The first hash that does not match. */
} verifier;

/* Reads the stream's next tensor. `digest` may be NULL. */
static tl_status take_tensor(tl_piece_stream *stream, const tl_tensor_info *tensor,
                             tl_findings *findings, tl_sha256 *digest, tl_error *error) {
    bool was_checked = false;
    bool is_damaged = false;
    for (uint64_t left = tl_count_pieces(tensor); left > 0; left--) {
        tl_tensor *piece = NULL;
        tl_error cause;
        tl_status status = tl_piece_stream_next(stream, &piece, &cause);
        if (status != TL_OK && status != TL_ERROR_DAMAGED)
            return tl_fail_as(error, &cause);
        if (status != TL_OK && !is_damaged)
            tl_findings_add(findings, tensor, cause.message);
        is_damaged |= status != TL_OK;
        was_checked |= piece && piece->was_checked;
        if (piece && digest)
            tl_sha256_add(digest, tl_tensor_data(piece), tl_tensor_describe(piece)->size);
        tl_tensor_free(piece);
    }
    findings->verified += was_checked && !is_damaged;
    return TL_OK;
}

/* `hex` gets the tensors' SHA-256, unless it is NULL. */
static tl_status take_tensors(tl_piece_stream *stream, const tl_tensor_info *const *tensors,
                              size_t count, tl_findings *findings, char *hex, tl_error *error) {
    tl_sha256 digest = {0};
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status = take_tensor(stream, tensors[i], findings, hex ? &digest : NULL, error);
    if (status == TL_OK && hex)
        status = tl_sha256_finish(&digest, hex, error);
    tl_sha256_drop(&digest);
    return status;
}

static tl_load_options reading_options(const verifier *verifier, bool verify) {
    return (tl_load_options){.cache = TL_CACHE_BYPASS,
                             .budget = verify ? BUDGET : BUDGET / 2,
                             .verify = verify,
                             .progress = verifier->options.progress,
                             .progress_context = verifier->options.progress_context};
}

static int compare_names(const void *left, const void *right) {
    return tl_text_compare((*(const tl_tensor_info *const *)left)->name,
                           (*(const tl_tensor_info *const *)right)->name);
}

/* OneTrainer hashes tensors in the order of their names. Where the file has them in that order
 * too, `hex` is left as it is. */
static tl_status hash_by_name(const verifier *verifier, const tl_tensor_info *const *tensors,
                              size_t count, char *hex, tl_error *error) {
    const tl_tensor_info **sorted = tl_allocate(count, sizeof *sorted);
    if (!sorted)
        return tl_fail_memory(error);
    qsort(memcpy(sorted, tensors, count * sizeof *sorted), count, sizeof *sorted, compare_names);
    tl_piece_stream *stream = NULL;
    tl_status status = TL_OK;
    if (memcmp(sorted, tensors, count * sizeof *sorted) != 0)
        status = tl_piece_stream_open(verifier->model, sorted, count, NULL,
                                      reading_options(verifier, false), &stream, error);
    if (stream)
        status = take_tensors(stream, sorted, count, &(tl_findings){0}, hex, error);
    tl_piece_stream_close(stream);
    free(sorted);
    return status;
}

static void judge(verifier *verifier, const tl_shard *shard, const tl_payload_hash *claim,
                  bool matches, const char *actual) {
    tl_error verdict;
    if (matches)
        tl_error_set(&verdict, TL_OK, "%s matches", claim->key);
    else
        tl_error_set(&verdict, TL_ERROR_DAMAGED,
                     "%s is %.12s..., but the tensors give %.12s...: they are damaged, or were "
                     "changed since it was stored",
                     claim->key, claim->digits, actual);
    tl_error_prefix_path(&verdict, shard->path);
    if (verifier->mismatch.status == TL_OK)
        verifier->mismatch = verdict;
    if (verifier->options.on_hash)
        verifier->options.on_hash(
            verifier->options.hash_context,
            &(tl_stored_hash){&shard->info, claim->key, matches, verdict.message});
}

/* An index may leave some of a file's tensors out, and then its hashes cannot be checked. */
static tl_status verify_shard(verifier *verifier, const tl_tensor_info *const *tensors,
                              size_t count, const tl_shard *shard, tl_error *error) {
    const tl_header *header = shard->header;
    tl_payload_hashes claims = {0};
    tl_status status =
        count == header->tensor_count && !header->is_pytorch && !verifier->model->assembly &&
                !verifier->model->patching
            ? tl_find_payload_hashes(header->metadata, header->metadata_count, &claims, error)
            : TL_OK;
    char in_place[TL_SHA256_DIGITS + 1] = "";
    char by_name[TL_SHA256_DIGITS + 1] = "";
    size_t damaged = verifier->findings.damaged;
    if (status == TL_OK)
        status = take_tensors(verifier->stream, tensors, count, &verifier->findings,
                              claims.count > 0 ? in_place : NULL, error);
    if (verifier->findings.damaged > damaged) /* Those pieces are missing from the digest. */
        return status;
    for (size_t i = 0; status == TL_OK && i < claims.count; i++) {
        const tl_payload_hash *claim = &claims.items[i];
        bool matches = strncasecmp(claim->digits, in_place, TL_SHA256_DIGITS) == 0;
        if (!matches && by_name[0] == '\0')
            status = hash_by_name(verifier, tensors, count, by_name, error);
        matches |= strncasecmp(claim->digits, by_name, TL_SHA256_DIGITS) == 0;
        if (status == TL_OK)
            judge(verifier, shard, claim, matches, in_place);
    }
    return status;
}

static tl_status run(verifier *verifier, tl_error *error) {
    const tl_model *model = verifier->model;
    tl_status status =
        tl_piece_stream_open(model, model->tensors, model->tensor_count, NULL,
                             reading_options(verifier, true), &verifier->stream, error);
    for (size_t shard = 0, end = 0; status == TL_OK && shard < model->shard_count; shard++) {
        size_t first = end;
        while (end < model->tensor_count && model->tensors[end]->shard == shard)
            end++;
        status = verify_shard(verifier, model->tensors + first, end - first, &model->shards[shard],
                              error);
    }
    tl_piece_stream_close(verifier->stream);
    if (status == TL_OK)
        status = tl_findings_conclude(&verifier->findings, error);
    return status == TL_OK && verifier->mismatch.status != TL_OK
               ? tl_fail_as(error, &verifier->mismatch)
               : status;
}

tl_status tl_verify(const tl_model *model, const tl_verify_options *given, size_t *verified,
                    tl_error *error) {
    if (verified)
        *verified = 0;
    if (!model)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_verify needs a model");
    tl_verify_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_verify_options", error);
    if (status != TL_OK)
        return status;
    verifier verifier = {
        model, options,
        .findings = {.on_damage = options.on_damage, .context = options.damage_context}};
    status = run(&verifier, error);
    if (verified)
        *verified = verifier.findings.verified;
    return status;
}
