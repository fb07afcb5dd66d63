/* A save whose tensors come from a stream, which reads the next ones while a batch is written. */
#include "tools/rewrite.h"

#include <strings.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/sha256.h"
#include "base/url.h"
#include "format/filename.h"
#include "format/payload_hash.h"
#include "load/pieces.h"
#include "load/tensor.h"
#include "os/machine.h"
#include "save/commit/overwrite.h"
#include "save/manifest/casting.h"
#include "save/manifest/divide.h"
#include "save/manifest/metadata.h"
#include "save/save.h"

/* With the staging of both sides, these keep a conversion within 256 MiB. */
#define READ_AHEAD (56 * TL_MIB)
#define BATCH_BYTES (40 * TL_MIB)

enum {
    BATCH_PIECES = 4096
};

typedef struct converter {
    const tl_model *model;
    tl_convert_options options;
    tl_save_job job;
    tl_piece_stream *stream;
    uint64_t batch_bytes;
    tl_payload_hashes claims; /* In the manifest's metadata. Each file needs its own hash there. */
    tl_sha256 digest;
    size_t count; /* Of the batch. */
    uint64_t bytes;
    tl_tensor *tensors[BATCH_PIECES];
    tl_piece pieces[BATCH_PIECES];
} converter;

static void drop_batch(converter *converter) {
    while (converter->count > 0)
        tl_tensor_free(converter->tensors[--converter->count]);
    converter->bytes = 0;
}

static tl_status send_batch(converter *converter, tl_writer *writer, tl_sink *sink,
                            tl_error *error) {
    tl_status status = tl_writer_send(writer, sink, converter->pieces, converter->count, error);
    drop_batch(converter);
    return status;
}

/* Takes the next piece of `rest`, which shrinks by it. */
static tl_status take_piece(converter *converter, tl_piece *rest, tl_error *error) {
    tl_tensor *tensor = NULL;
    tl_status status = tl_piece_stream_next(converter->stream, &tensor, error);
    if (status != TL_OK)
        return status;
    const tl_tensor_info *info = tl_tensor_describe(tensor);
    tl_piece piece = *rest;
    piece.source.data = tl_tensor_data(tensor);
    piece.source.dtype = info->dtype;
    piece.size = tl_count_elements(info) * tl_dtype_bits(piece.dtype) / 8;
    if (info->dtype != tensor->stored->dtype) {
        piece.source.loss->infinite += tensor->sliced->loss.infinite;
        piece.source.loss->zeroed += tensor->sliced->loss.zeroed;
    }
    if (converter->claims.count > 0)
        tl_sha256_add(&converter->digest, piece.source.data, piece.size);
    rest->offset += piece.size;
    rest->skipped += piece.size;
    converter->bytes += info->size;
    converter->tensors[converter->count] = tensor;
    converter->pieces[converter->count++] = piece;
    return TL_OK;
}

static bool keeps_payload(const converter *converter, const tl_output_shard *shard) {
    const tl_model *model = converter->model;
    bool keeps = tl_model_is_verbatim(model) && model->shard_count == 1 &&
                 shard->count == model->shards->header->tensor_count;
    for (size_t i = 0; keeps && i < shard->count; i++) {
        const tl_tensor_info *info = &shard->items[i]->info;
        const tl_tensor_info *stored = tl_model_find(model, info->name);
        keeps = stored->dtype == info->dtype && (stored->offset == info->offset || info->size == 0);
    }
    return keeps;
}

/* The manifest has its own copy of the metadata, and the header is written after the tensors. */
static tl_status renew_claims(converter *converter, const tl_output_shard *shard, tl_error *error) {
    char hex[TL_SHA256_DIGITS + 1];
    tl_status status = tl_sha256_finish(&converter->digest, hex, error);
    for (size_t i = 0; status == TL_OK && i < converter->claims.count; i++) {
        const tl_payload_hash *claim = &converter->claims.items[i];
        if (strncasecmp(claim->digits, hex, TL_SHA256_DIGITS) == 0)
            continue;
        const tl_shard *input = converter->model->shards;
        tl_error notice;
        tl_error_set(&notice, TL_ERROR_DAMAGED,
                     "%s: %s was %.64s, which is not the payload's hash, and is computed anew; the "
                     "tensors may be damaged, or were changed or reordered since it was stored",
                     tl_show_string(input->path).text, claim->key, claim->digits);
        if (converter->options.on_hash && keeps_payload(converter, shard))
            converter->options.on_hash(
                converter->options.hash_context,
                &(tl_stored_hash){&input->info, claim->key, false, notice.message});
        memcpy((char *)claim->digits, hex, TL_SHA256_DIGITS);
    }
    return status;
}

static tl_status send_shard(void *context, tl_writer *writer, tl_sink *sink,
                            const tl_output_shard *shard, uint64_t data_start, tl_error *error) {
    converter *converter = context;
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < shard->count; i++) {
        tl_piece rest = tl_piece_of(shard->items[i], data_start);
        uint64_t left = tl_count_pieces(&shard->items[i]->info);
        for (; status == TL_OK && left > 0; left--) {
            status = take_piece(converter, &rest, error);
            if (status == TL_OK &&
                (converter->bytes >= converter->batch_bytes || converter->count == BATCH_PIECES))
                status = send_batch(converter, writer, sink, error);
        }
    }
    if (status == TL_OK && converter->claims.count > 0)
        status = renew_claims(converter, shard, error);
    if (status == TL_OK)
        status = send_batch(converter, writer, sink, error);
    /* A network mount cannot remove a file that is open, and the commit may replace the input. */
    const tl_manifest *manifest = &converter->job.manifest;
    if (shard == &manifest->shards[manifest->shard_count - 1]) {
        tl_piece_stream_close(converter->stream);
        converter->stream = NULL;
    }
    return status;
}

static tl_status open_stream(converter *converter, const tl_manifest *manifest, tl_error *error) {
    const tl_save_options *saving = &manifest->options;
    tl_status status =
        tl_find_payload_hashes(saving->metadata, saving->metadata_count, &converter->claims, error);
    if (status != TL_OK)
        return status;
    const tl_tensor_info **tensors = tl_allocate(manifest->count, sizeof(const tl_tensor_info *));
    if (!tensors)
        return tl_fail_memory(error);
    for (size_t i = 0; i < manifest->count; i++)
        tensors[i] = tl_model_find(converter->model, manifest->items[i]->info.name);
    /* A hash is of the bytes as they will be stored, so then the stream casts, not the writer. */
    tl_load_options reading = {.budget = READ_AHEAD,
                               .dtype = converter->claims.count > 0 ? saving->dtype : 0,
                               .verify = !converter->options.no_verify,
                               .context = saving->context};
    status = tl_piece_stream_open(converter->model, tensors, manifest->count, NULL, reading,
                                  &converter->stream, error);
    free(tensors);
    converter->batch_bytes = tl_fit_memory(BATCH_BYTES);
    return status;
}

static bool is_overridden(const converter *converter, const tl_save_options *options, tl_text key) {
    for (size_t i = 0; i < converter->options.unset_count; i++) {
        if (tl_text_equal(key, converter->options.unset[i]))
            return true;
    }
    for (size_t i = 0; i < options->metadata_count; i++) {
        if (tl_text_equal(key, options->metadata[i].key))
            return true;
    }
    return false;
}

/* kohya's sshs_legacy_hash is of the tensors and the "ss_" keys, as kohya would have saved them. */
static bool outdates_hashes(const converter *converter, const tl_save_options *options) {
    bool outdates = options->dtype || options->max_shard_size || converter->options.only_count ||
                    converter->model->shard_count > 1 || !tl_model_is_verbatim(converter->model);
    for (size_t i = 0; i < converter->options.unset_count; i++)
        outdates |= tl_text_starts_with(converter->options.unset[i], TL_LITERAL("ss_"));
    for (size_t i = 0; i < options->metadata_count; i++)
        outdates |= tl_text_starts_with(options->metadata[i].key, TL_LITERAL("ss_"));
    return outdates;
}

static tl_status start_manifest(const converter *converter, tl_save_options options,
                                tl_manifest *manifest, tl_error *error) {
    const tl_model *model = converter->model;
    tl_metadata *merged =
        tl_allocate(model->metadata_count + options.metadata_count + 1, sizeof *merged);
    if (!merged)
        return tl_fail_memory(error);
    bool is_pytorch = tl_model_is_pytorch(model); /* Its "format" would be some plain value. */
    size_t count = 0;
    for (; count < options.metadata_count; count++)
        merged[count] = options.metadata[count];
    for (size_t i = 0; i < model->metadata_count; i++) {
        if (is_overridden(converter, &options, model->metadata[i].key) ||
            (is_pytorch && tl_text_equal(model->metadata[i].key, TL_FORMAT_METADATA.key)) ||
            (tl_is_opaque_hash(&model->metadata[i]) && outdates_hashes(converter, &options)))
            continue;
        merged[count++] = model->metadata[i];
        options.checksum |= tl_text_equal(model->metadata[i].key, TL_LITERAL(TL_CHECKSUM_KEY));
    }
    if ((is_pytorch || (model->metadata_count == 0 && count > 0)) &&
        !is_overridden(converter, &options, TL_FORMAT_METADATA.key))
        merged[count++] = TL_FORMAT_METADATA;
    options.struct_size = sizeof options;
    options.metadata = count > 0 || (model->metadata && model->metadata_count == 0) ? merged : NULL;
    options.metadata_count = count;
    tl_status status = tl_manifest_init(manifest, &options, error);
    free(merged);
    return status;
}

static tl_status fill_manifest(const converter *converter, tl_manifest *manifest, tl_error *error) {
    tl_load_options choice = {.only = converter->options.only,
                              .only_count = converter->options.only_count};
    tl_plan *plan = NULL;
    tl_status status =
        tl_plan_create(converter->model, &choice, (tl_load_mode){.is_stream = true}, &plan, error);
    if (status != TL_OK)
        return status;
    for (size_t i = 0; status == TL_OK && i < plan->count; i++) {
        const tl_tensor_info *info = plan->tensors[i].stored;
        tl_input input = {sizeof input, info->name, info->dtype, info->rank, .shape = info->shape};
        status = tl_manifest_add(manifest, &input, false, error);
    }
    tl_plan_free(plan);
    return status == TL_OK ? tl_manifest_decide_casts(manifest, 0, converter->model, error)
                           : status;
}

static void warn_of_omitted(const tl_model *model, tl_warner warner) {
    size_t count = 0;
    const tl_tensor_info *first = tl_model_find_omitted(model, &count);
    if (first)
        tl_warn(
            warner,
            "%s: %zu tensor%s left out, which the shards have and the index omits%s \"%s\" in %s",
            tl_show_string(model->path).text, count, count == 1 ? " is" : "s are",
            count == 1 ? ":" : ", such as", tl_show(first->name).text,
            tl_show_string(model->shards[first->shard].info.name).text);
}

/* PyTorch's files hold more than tensors. They stay beside what is written into their folder. */
static tl_status check_keeps_source(const tl_model *model, const char *path, bool is_folder,
                                    tl_error *error) {
    bool stays = is_folder && tl_model_is_pytorch(model) &&
                 tl_filename_parse(tl_model_head(model)->info.name).role == TL_FILE_OTHER;
    bool is_less = model->assembly || model->renamed || tl_model_is_pytorch(model);
    bool is_replaced = is_less && !stays && tl_replaces_source(path, model);
    if (model->version && (tl_is_same_file(path, model->path) || tl_replaces_source(path, model)))
        return TL_FAIL(error, TL_ERROR_CONFLICT,
                       "%s: this would hide or break the published versions; give another output",
                       tl_show_location(path).text);
    if (model->index.path && tl_model_is_pytorch(model) && !is_folder &&
        tl_is_same_file(path, model->index.path))
        is_replaced = true;
    return is_replaced ? TL_FAIL(error, TL_ERROR_FORMAT,
                                 "%s: this would replace the input with less than it holds; give "
                                 "another output, or use --force (the force option)",
                                 tl_show_location(path).text)
                       : TL_OK;
}

static tl_status convert(converter *converter, const char *path, const tl_save_options *options,
                         tl_error *error) {
    tl_save_job *job = &converter->job;
    job->source = converter->model;
    tl_status status = start_manifest(converter, *options, &job->manifest, error);
    if (status == TL_OK && job->source->tensor_count == 0 && job->source->refusal_count > 0)
        status = TL_FAIL(error, TL_ERROR_FORMAT, "%s: none of its tensors can be read",
                         tl_show_string(job->source->path).text);
    if (status == TL_OK)
        status = fill_manifest(converter, &job->manifest, error);
    if (status == TL_OK && (status = tl_manifest_divide(&job->manifest, error)) != TL_OK)
        tl_error_prefix_path(error, path);
    if (status == TL_OK && options->max_shard_size == 0)
        status = tl_check_not_shard(path, job->source, job->manifest.count, error);
    if (status == TL_OK && !converter->options.force)
        status = check_keeps_source(job->source, path, options->max_shard_size > 0, error);
    if (status == TL_OK)
        status = open_stream(converter, &job->manifest, error);
    job->protects_source = !converter->options.force;
    if (status == TL_OK)
        status = tl_save_job_open_output(job, path, error);
    if (status == TL_OK)
        warn_of_omitted(job->source, TL_WARNER_OF(options));
    if (status == TL_OK)
        status = tl_save_job_run(job, &(tl_feed){send_shard, converter}, error);
    drop_batch(converter);
    tl_sha256_drop(&converter->digest);
    tl_piece_stream_close(converter->stream);
    tl_save_job_close(job);
    return status;
}

tl_status tl_rewrite(const tl_model *model, const char *path, const tl_convert_options *options,
                     const tl_save_options *saving, tl_error *error) {
    converter *converter = tl_allocate_zeroed(1, sizeof *converter);
    if (!converter)
        return tl_fail_memory(error);
    converter->model = model;
    converter->options = *options;
    tl_status status = convert(converter, path, saving, error);
    free(converter);
    return status;
}
