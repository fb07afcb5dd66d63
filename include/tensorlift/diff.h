/* Comparing two models, or two recordings. */
#ifndef TENSORLIFT_DIFF_H
#define TENSORLIFT_DIFF_H

#include <tensorlift/model.h>
#include <tensorlift/progress.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tl_diff_options {
    size_t struct_size;
    /* Two elements match if |a - b| <= atol + rtol * |b|. If either tolerance is set, tensors of
     * different dtypes can match too. */
    double atol;
    double rtol;
    tl_progress_callback progress; /* Counts the bytes of the first model. */
    void *progress_context;
} tl_diff_options;

/* What became of one name. */
typedef struct tl_difference {
    const tl_tensor_info *a; /* NULL if only the other model has the name. */
    const tl_tensor_info *b;
    bool differs;
    /* Whether the figures below are set. That takes equal shapes, and equal dtypes if one is C64
     * or F6. The two parts of a C64 count as two elements. F6 has no agreed packing, so its bytes
     * are compared as if they were U8. */
    bool was_compared;
    uint64_t mismatches;           /* Elements that do not match, those counted next among them. */
    uint64_t nonfinite_mismatches; /* One is NaN or infinite, and the other is not the same. */
    /* Over the elements that are finite in both. NaN if mismatches leave none, or where a double
     * cannot hold the squares. */
    double max_abs;
    double mse;
    double snr_db; /* With `a` as the signal. Infinite if there is no error. */
    double cosine;
} tl_difference;

/* It never changes, so threads may share it. It outlives the models. */
typedef struct tl_differences tl_differences;

/* Streams both models in bounded memory. The caller frees the result. */
tl_status tl_diff(const tl_model *a, const tl_model *b, const tl_diff_options *options,
                  tl_differences **differences, tl_error *error);

/* There is an entry for each name in either model, worst first: those that could not be compared,
 * then those with mismatches, by `nonfinite_mismatches` and `max_abs`. NULL past the last. */
size_t tl_differences_count(const tl_differences *differences);
const tl_difference *tl_differences_get(const tl_differences *differences, size_t index);

void tl_differences_free(tl_differences *differences);

#ifdef __cplusplus
}
#endif

#endif
