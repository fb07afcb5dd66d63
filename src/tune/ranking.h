/* Settings that take turns, and telling a faster one from a luckier one. */
#ifndef TL_TUNE_RANKING_H
#define TL_TUNE_RANKING_H

#include "tune/setting.h"

enum {
    TL_MOST_RUNS = 24,
    TL_LEAST_RUNS = 3, /* For a win. */
};

typedef struct tl_candidate {
    tl_setting setting;
    bool is_out;
    size_t runs;
    double rates[TL_MOST_RUNS]; /* One for each round. */
} tl_candidate;

/* The first candidate holds the title. */
typedef struct tl_ranking {
    tl_candidate *candidates;
    size_t capacity;
    size_t count;
} tl_ranking;

/* Passes over a setting that has entered already, or is a challenger and not sound. */
void tl_ranking_add(tl_ranking *ranking, tl_setting setting);

/* Returns the fastest of those that lead the holder, round by round, by more than `margin` and more
 * than their noise could explain; or else the holder. */
const tl_candidate *tl_ranking_best(const tl_ranking *ranking, double margin);

/* The median, and the median distance from it as a share of it. Both are 0 without a run. */
double tl_candidate_rate(const tl_candidate *candidate);
double tl_candidate_spread(const tl_candidate *candidate);

#endif
