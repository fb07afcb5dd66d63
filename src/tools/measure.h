/* How far two arrays of numbers are apart. */
#ifndef TL_TOOLS_MEASURE_H
#define TL_TOOLS_MEASURE_H

#include <tensorlift/diff.h>
#include <tensorlift/tensor.h>

/* It starts zeroed. All but the two counts of mismatches are over pairs of finite elements. */
typedef struct tl_measures {
    uint64_t count;
    uint64_t mismatches;
    uint64_t nonfinite_mismatches;
    double max_abs;
    double error_squares;
    double a_squares;
    double b_squares;
    double products;
} tl_measures;

bool tl_can_measure(const tl_tensor_info *a, const tl_tensor_info *b);

/* Measures two tensors, or pieces of them, for which that can be done. */
tl_measures tl_measure(const tl_tensor *a, const tl_tensor *b, const tl_diff_options *options);

void tl_measures_add(tl_measures *total, const tl_measures *part);

/* Sets the figures of a difference. */
void tl_measures_conclude(const tl_measures *measures, tl_difference *difference);

#endif
