#include "tune/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void tl_race_enter(tl_race *race, tl_setting setting) {
    for (size_t i = 0; i < race->count; i++) {
        if (tl_setting_equal(race->runners[i].setting, setting))
            return;
    }
    if (race->count == 0 || (race->count < race->capacity && tl_setting_is_sound(setting)))
        race->runners[race->count++] = (tl_runner){.setting = setting};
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

double tl_runner_rate(const tl_runner *runner) {
    return median(runner->rates, runner->runs);
}

double tl_runner_spread(const tl_runner *runner) {
    return runner->runs ? deviation(runner->rates, runner->runs) / tl_runner_rate(runner) : 0;
}

/* Ratios within a round cancel the machine's drift. Under normal noise, the standard error of a
 * median is 1.86 median deviations over the root of the count, and a lead needs two of those. */
static bool leads(const tl_runner *runner, const tl_runner *holder, double margin) {
    size_t rounds = tl_min(runner->runs, holder->runs);
    if (runner->is_out || rounds < TL_LEAST_RUNS)
        return false;
    double ratios[TL_MOST_RUNS];
    for (size_t i = 0; i < rounds; i++)
        ratios[i] = runner->rates[i] / holder->rates[i];
    double noise = 2 * 1.86 * deviation(ratios, rounds) / sqrt((double)rounds);
    return median(ratios, rounds) > 1 + fmax(margin, noise);
}

const tl_runner *tl_race_winner(const tl_race *race, double margin) {
    const tl_runner *holder = race->runners;
    const tl_runner *winner = holder;
    for (const tl_runner *runner = holder + 1; runner < holder + race->count; runner++) {
        if (leads(runner, holder, margin) &&
            (winner == holder || tl_runner_rate(runner) > tl_runner_rate(winner)))
            winner = runner;
    }
    return winner;
}
