/* The delta between two models, from two streams of their pieces. */
#include <tensorlift/delta.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "load/pieces.h"
#include "model/model.h"
#include "patch/index.h"
#include "save/commit/overwrite.h"

/* Both sides have these. With the writer's blocks, that stays within 256 MiB. */
#define READ_AHEAD (24 * TL_MIB)
#define BATCH_BYTES (16 * TL_MIB)

enum {
    BASE,
    RESULT,
    BATCH_PIECES = 1024,
};

typedef struct side {
    const tl_model *model;
    tl_piece_stream *stream;
    tl_part parts[BATCH_PIECES];
    tl_tensor *pieces[BATCH_PIECES];
} side;

typedef struct maker {
    side sides[2];
    tl_save_options options;
    tl_delta_writer *writer;
    size_t count; /* Of the batch. */
    uint64_t bytes;
    uint64_t done; /* Of the result's bytes. */
} maker;

/* Counts through the names of the result, and then those that only the base has. */
static bool find_pair(const maker *maker, size_t number, const tl_tensor_info *pair[2]) {
    const tl_model *base = maker->sides[BASE].model;
    const tl_model *result = maker->sides[RESULT].model;
    bool is_in_result = number < result->tensor_count;
    tl_text name =
        (is_in_result ? result->tensors[number] : base->tensors[number - result->tensor_count])
            ->name;
    pair[BASE] = tl_model_find(base, name);
    pair[RESULT] = tl_model_find(result, name);
    return is_in_result || !pair[RESULT];
}

static size_t count_names(const maker *maker) {
    return maker->sides[BASE].model->tensor_count + maker->sides[RESULT].model->tensor_count;
}

static tl_status open_stream(maker *maker, int which, tl_error *error) {
    side *side = &maker->sides[which];
    const tl_tensor_info **tensors =
        tl_allocate(side->model->tensor_count, sizeof(const tl_tensor_info *));
    if (!tensors)
        return tl_fail_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < count_names(maker); i++) {
        const tl_tensor_info *pair[2];
        if (find_pair(maker, i, pair) && pair[which])
            tensors[count++] = pair[which];
    }
    tl_load_options reading = {
        .budget = READ_AHEAD, .verify = true, .context = maker->options.context};
    tl_status status =
        tl_piece_stream_open(side->model, tensors, count, NULL, reading, &side->stream, error);
    free(tensors);
    return status;
}

static void drop_batch(maker *maker) {
    for (side *side = maker->sides; side < maker->sides + 2; side++) {
        for (size_t i = 0; i < BATCH_PIECES; i++) {
            tl_tensor_free(side->pieces[i]);
            side->pieces[i] = NULL;
        }
    }
    maker->count = maker->bytes = 0;
}

static tl_status send_batch(maker *maker, tl_error *error) {
    const tl_save_options *options = &maker->options;
    tl_status status = tl_delta_writer_add(maker->writer, maker->sides[BASE].parts,
                                           maker->sides[RESULT].parts, maker->count, error);
    drop_batch(maker);
    if (status == TL_OK && options->progress &&
        !options->progress(options->progress_context, maker->done,
                           maker->sides[RESULT].model->bytes))
        return TL_FAIL(error, TL_ERROR_CANCELLED, "the comparison was cancelled");
    return status;
}

/* A tensor that has no such piece gives an empty part. */
static tl_status take_piece(side *side, size_t at, const tl_tensor_info *tensor, uint64_t number,
                            tl_error *error) {
    tl_part *part = &side->parts[at];
    *part = (tl_part){.struct_size = sizeof *part};
    if (!tensor)
        return TL_OK;
    *part =
        (tl_part){sizeof *part, tensor->name, tensor->dtype, tensor->rank, .shape = tensor->shape};
    if (number >= tl_count_pieces(tensor))
        return TL_OK;
    tl_status status = tl_piece_stream_next(side->stream, &side->pieces[at], error);
    if (status == TL_OK) {
        part->data = tl_tensor_data(side->pieces[at]);
        part->size = tl_tensor_describe(side->pieces[at])->size;
        part->skipped = number * (TL_PIECE_ELEMENTS / 8 * tl_dtype_bits(tensor->dtype));
    }
    return status;
}

static tl_status compare_pair(maker *maker, const tl_tensor_info *pair[2], tl_error *error) {
    uint64_t count = tl_max(pair[BASE] ? tl_count_pieces(pair[BASE]) : 0,
                            pair[RESULT] ? tl_count_pieces(pair[RESULT]) : 0);
    tl_status status = TL_OK;
    for (uint64_t number = 0; status == TL_OK && number < count; number++) {
        size_t at = maker->count++;
        for (int which = BASE; status == TL_OK && which <= RESULT; which++)
            status = take_piece(&maker->sides[which], at, pair[which], number, error);
        uint64_t size = maker->sides[RESULT].parts[at].size;
        maker->done += size;
        maker->bytes += tl_max(maker->sides[BASE].parts[at].size, size);
        if (status == TL_OK && (maker->count == BATCH_PIECES || maker->bytes >= BATCH_BYTES))
            status = send_batch(maker, error);
    }
    return status;
}

static tl_status check_models(const maker *maker, const char *path, tl_error *error) {
    for (const side *side = maker->sides; side < maker->sides + 2; side++) {
        if (side->model->shard_count == 0)
            return TL_FAIL(error, TL_ERROR_ARGUMENT,
                           "%s: this is a pipeline; take one of its components",
                           tl_show_string(side->model->path).text);
        if (tl_replaces_source(path, side->model))
            return TL_FAIL(error, TL_ERROR_CONFLICT,
                           "%s: the delta would replace one of its own models; give another output",
                           tl_show_location(path).text);
    }
    return TL_OK;
}

/* The writer has no totals, so it must not show in a progress bar. */
static bool ask_caller(void *context, uint64_t done, uint64_t total) {
    const maker *maker = context;
    (void)done, (void)total;
    return maker->options.progress(maker->options.progress_context, maker->done,
                                   maker->sides[RESULT].model->bytes);
}

static tl_status make(maker *maker, const char *path, tl_error *error) {
    tl_save_options saving = maker->options;
    saving.struct_size = sizeof saving;
    saving.progress = saving.progress ? ask_caller : NULL;
    saving.progress_context = maker;
    tl_status status = check_models(maker, path, error);
    if (status == TL_OK)
        status = tl_delta_writer_open(path, NULL, &saving, &maker->writer, error);
    for (int which = BASE; status == TL_OK && which <= RESULT; which++)
        status = open_stream(maker, which, error);
    for (size_t i = 0; status == TL_OK && i < count_names(maker); i++) {
        const tl_tensor_info *pair[2];
        if (find_pair(maker, i, pair))
            status = compare_pair(maker, pair, error);
    }
    return status == TL_OK ? send_batch(maker, error) : status;
}

tl_status tl_save_delta(const tl_model *base, const tl_model *result, const char *path,
                        const tl_save_options *options, tl_error *error) {
    if (!base || !result || !path)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_save_delta needs two models and a path");
    maker *maker = tl_allocate_zeroed(1, sizeof *maker);
    if (!maker)
        return tl_fail_memory(error);
    maker->sides[BASE].model = base;
    maker->sides[RESULT].model = result;
    tl_status status =
        tl_options_copy(&maker->options, sizeof maker->options, options, "tl_save_options", error);
    if (status == TL_OK)
        status = make(maker, path, error);
    drop_batch(maker);
    tl_piece_stream_close(maker->sides[BASE].stream);
    tl_piece_stream_close(maker->sides[RESULT].stream);
    if (status == TL_OK)
        status = tl_delta_writer_close(maker->writer, error);
    else
        tl_delta_writer_discard(maker->writer);
    free(maker);
    return status;
}
