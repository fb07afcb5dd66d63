/* Settings that take turns, and telling a faster one from a luckier one. */
#ifndef TL_TUNE_RANKING_H
#define TL_TUNE_RANKING_H

#include "tune/setting.h"

enum {
    TL_MOST_RUNS = 24,
    TL_LEAST_RUNS = 3, /* For a win. */
};

typedef struct tl_runner {
    tl_setting setting;
    bool is_out;
    size_t runs;
    double rates[TL_MOST_RUNS]; /* One for each round. */
} tl_runner;

/* The first runner holds the title. */
typedef struct tl_race {
    tl_runner *runners;
    size_t capacity;
    size_t count;
} tl_race;

/* Passes over a setting that has entered already, or is a challenger and not sound. */
void tl_race_enter(tl_race *race, tl_setting setting);

/* Returns the fastest of those that lead the holder, round by round, by more than `margin` and more
 * than their noise could explain; or else the holder. */
const tl_runner *tl_race_winner(const tl_race *race, double margin);

/* The median, and the median distance from it as a share of it. Both are 0 without a run. */
double tl_runner_rate(const tl_runner *runner);
double tl_runner_spread(const tl_runner *runner);

#endif
