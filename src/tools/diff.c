/* Two streams of pieces in step. Threads measure one batch of pairs while the next is read. */
#include <math.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "load/pieces.h"
#include "model/model.h"
#include "os/machine.h"
#include "os/thread_group.h"
#include "tools/measure.h"

/* With the staging of both streams, these keep a comparison within 256 MiB. */
#define READ_AHEAD (32 * TL_MIB)
#define BATCH_BYTES (48 * TL_MIB)

enum {
    BATCH_PAIRS = 2048
};

struct tl_differences {
    tl_model *models[2];
    size_t count;
    tl_difference entries[];
};

typedef struct pair {
    tl_tensor *sides[2];
    tl_difference *entry; /* Set if this is the last piece of its tensor. */
    tl_measures measures;
} pair;

typedef struct comparison {
    tl_diff_options options;
    tl_piece_stream *streams[2];
    size_t cpus;
    uint64_t batch_bytes;
    tl_measures current; /* Of the tensor that the last batch ended in. */
    size_t count;        /* Of the batch. */
    uint64_t bytes;
    pair pairs[BATCH_PAIRS];
} comparison;

static tl_differences *pair_names(const tl_model *a, const tl_model *b) {
    size_t most = a->tensor_count + b->tensor_count;
    tl_differences *made = tl_allocate(sizeof *made + most * sizeof *made->entries, 1);
    if (!made)
        return NULL;
    *made = (tl_differences){{tl_model_retain(a), tl_model_retain(b)}, 0};
    for (size_t i = 0; i < a->tensor_count; i++)
        made->entries[made->count++] = (tl_difference){
            .a = a->tensors[i], .b = tl_model_find(b, a->tensors[i]->name), .differs = true};
    for (size_t i = 0; i < b->tensor_count; i++) {
        if (!tl_model_find(a, b->tensors[i]->name))
            made->entries[made->count++] = (tl_difference){.b = b->tensors[i], .differs = true};
    }
    return made;
}

static bool is_comparable(const tl_difference *entry) {
    return entry->a && entry->b && tl_can_measure(entry->a, entry->b);
}

static tl_status open_side(comparison *comparison, const tl_differences *differences, size_t side,
                           tl_error *error) {
    const tl_tensor_info **tensors =
        tl_allocate(differences->count, sizeof(const tl_tensor_info *));
    if (!tensors)
        return tl_fail_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < differences->count; i++) {
        const tl_difference *entry = &differences->entries[i];
        if (is_comparable(entry))
            tensors[count++] = side == 0 ? entry->a : entry->b;
    }
    tl_load_options reading = {.budget = READ_AHEAD,
                               .progress = side == 0 ? comparison->options.progress : NULL,
                               .progress_context = comparison->options.progress_context};
    tl_status status = tl_piece_stream_open(differences->models[side], tensors, count, NULL,
                                            reading, &comparison->streams[side], error);
    free(tensors);
    return status;
}

static tl_status measure_pair(void *context, size_t index, tl_error *error) {
    (void)error;
    comparison *comparison = context;
    pair *pair = &comparison->pairs[index];
    pair->measures = tl_measure(pair->sides[0], pair->sides[1], &comparison->options);
    return TL_OK;
}

static void drop_batch(comparison *comparison) {
    for (size_t i = 0; i < comparison->count; i++) {
        tl_tensor_free(comparison->pairs[i].sides[0]);
        tl_tensor_free(comparison->pairs[i].sides[1]);
    }
    comparison->count = 0;
    comparison->bytes = 0;
}

/* The pieces are added up in their order, so the figures do not depend on the threads. */
static void measure_batch(comparison *comparison) {
    bool is_tolerant = comparison->options.atol > 0 || comparison->options.rtol > 0;
    tl_run_tasks(
        &(tl_tasks){measure_pair, comparison, comparison->count, .threads = comparison->cpus},
        NULL);
    for (size_t i = 0; i < comparison->count; i++) {
        tl_difference *entry = comparison->pairs[i].entry;
        tl_measures_add(&comparison->current, &comparison->pairs[i].measures);
        if (!entry)
            continue;
        tl_measures_conclude(&comparison->current, entry);
        entry->differs =
            entry->mismatches > 0 || (entry->a->dtype != entry->b->dtype && !is_tolerant);
        comparison->current = (tl_measures){0};
    }
    drop_batch(comparison);
}

static tl_status take_pair(comparison *comparison, tl_difference *ended, tl_error *error) {
    if (comparison->bytes >= comparison->batch_bytes || comparison->count == BATCH_PAIRS)
        measure_batch(comparison);
    pair *pair = &comparison->pairs[comparison->count++];
    *pair = (struct pair){.entry = ended};
    for (size_t side = 0; side < 2; side++) {
        tl_status status =
            tl_piece_stream_next(comparison->streams[side], &pair->sides[side], error);
        if (status != TL_OK)
            return status;
        comparison->bytes += tl_tensor_describe(pair->sides[side])->size;
    }
    return TL_OK;
}

static tl_status compare(comparison *comparison, tl_differences *differences, tl_error *error) {
    tl_status status = open_side(comparison, differences, 0, error);
    if (status == TL_OK)
        status = open_side(comparison, differences, 1, error);
    for (size_t i = 0; status == TL_OK && i < differences->count; i++) {
        tl_difference *entry = &differences->entries[i];
        uint64_t left = is_comparable(entry) ? tl_count_pieces(entry->a) : 0;
        for (; status == TL_OK && left > 0; left--)
            status = take_pair(comparison, left == 1 ? entry : NULL, error);
    }
    if (status == TL_OK)
        measure_batch(comparison);
    drop_batch(comparison);
    tl_piece_stream_close(comparison->streams[0]);
    tl_piece_stream_close(comparison->streams[1]);
    return status;
}

static uint64_t gravity(const tl_difference *entry) {
    if (!entry->was_compared)
        return 3;
    return entry->mismatches > 0 ? 2 : entry->differs;
}

static double extent(const tl_difference *entry) {
    return isnan(entry->max_abs) ? INFINITY : entry->max_abs;
}

static int worst_first(const void *left, const void *right) {
    const tl_difference *a = left;
    const tl_difference *b = right;
    if (gravity(a) != gravity(b))
        return tl_compare(gravity(b), gravity(a));
    if (a->nonfinite_mismatches != b->nonfinite_mismatches)
        return tl_compare(b->nonfinite_mismatches, a->nonfinite_mismatches);
    if (extent(a) != extent(b))
        return extent(a) > extent(b) ? -1 : 1;
    return tl_text_compare((a->a ? a->a : a->b)->name, (b->a ? b->a : b->b)->name);
}

static bool is_tolerance(double value) {
    return isfinite(value) && value >= 0;
}

tl_status tl_diff(const tl_model *a, const tl_model *b, const tl_diff_options *given,
                  tl_differences **result, tl_error *error) {
    if (result)
        *result = NULL;
    if (!a || !b || !result)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_diff needs two models and an output");
    tl_diff_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_diff_options", error);
    if (status != TL_OK)
        return status;
    if (!is_tolerance(options.atol) || !is_tolerance(options.rtol))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a tolerance must be finite and not negative");
    tl_differences *differences = pair_names(a, b);
    comparison *comparison = tl_allocate_zeroed(1, sizeof *comparison);
    status = differences && comparison ? TL_OK : tl_fail_memory(error);
    if (status == TL_OK) {
        comparison->options = options;
        comparison->cpus = tl_usable_cpus();
        comparison->batch_bytes = tl_fit_memory(BATCH_BYTES);
        status = compare(comparison, differences, error);
    }
    free(comparison);
    if (status != TL_OK) {
        tl_differences_free(differences);
        return status;
    }
    qsort(differences->entries, differences->count, sizeof *differences->entries, worst_first);
    *result = differences;
    return TL_OK;
}

size_t tl_differences_count(const tl_differences *differences) {
    return differences->count;
}

const tl_difference *tl_differences_get(const tl_differences *differences, size_t index) {
    return index < differences->count ? &differences->entries[index] : NULL;
}

void tl_differences_free(tl_differences *differences) {
    if (!differences)
        return;
    tl_model_release(differences->models[0]);
    tl_model_release(differences->models[1]);
    free(differences);
}
