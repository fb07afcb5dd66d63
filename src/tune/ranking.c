#include "tune/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void tl_ranking_add(tl_ranking *ranking, tl_setting setting) {
    for (size_t i = 0; i < ranking->count; i++) {
        if (tl_setting_equal(ranking->candidates[i].setting, setting))
            return;
    }
    if (ranking->count == 0 ||
        (ranking->count < ranking->capacity && tl_setting_is_in_range(setting)))
        ranking->candidates[ranking->count++] = (tl_candidate){.setting = setting};
}

static int compare_numbers(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(const double *numbers, size_t count) {
    double sorted[TL_MOST_RUNS];
    memcpy(sorted, numbers, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_numbers);
    return count ? (sorted[(count - 1) / 2] + sorted[count / 2]) / 2 : 0;
}

static double deviation(const double *numbers, size_t count) {
    double middle = median(numbers, count);
    double distances[TL_MOST_RUNS];
    for (size_t i = 0; i < count; i++)
        distances[i] = fabs(numbers[i] - middle);
    return median(distances, count);
}

double tl_candidate_rate(const tl_candidate *candidate) {
    return median(candidate->rates, candidate->runs);
}

double tl_candidate_spread(const tl_candidate *candidate) {
    return candidate->runs
               ? deviation(candidate->rates, candidate->runs) / tl_candidate_rate(candidate)
               : 0;
}

/* Ratios within a round cancel the machine's drift. Under normal noise, the standard error of a
 * median is 1.86 median deviations over the root of the count, and a lead needs two of those. */
static bool is_faster(const tl_candidate *candidate, const tl_candidate *baseline, double margin) {
    size_t rounds = tl_min(candidate->runs, baseline->runs);
    if (candidate->is_out || rounds < TL_LEAST_RUNS)
        return false;
    double ratios[TL_MOST_RUNS];
    for (size_t i = 0; i < rounds; i++)
        ratios[i] = candidate->rates[i] / baseline->rates[i];
    double noise = 2 * 1.86 * deviation(ratios, rounds) / sqrt((double)rounds);
    return median(ratios, rounds) > 1 + fmax(margin, noise);
}

const tl_candidate *tl_ranking_best(const tl_ranking *ranking, double margin) {
    const tl_candidate *baseline = ranking->candidates;
    const tl_candidate *winner = baseline;
    for (const tl_candidate *candidate = baseline + 1; candidate < baseline + ranking->count;
         candidate++) {
        if (is_faster(candidate, baseline, margin) &&
            (winner == baseline || tl_candidate_rate(candidate) > tl_candidate_rate(winner)))
            winner = candidate;
    }
    return winner;
}
