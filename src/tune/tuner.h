/* One load's tuning: taking a setting from the store, or trying a few, and storing the outcome.
 *
 * A load runs in trials, each with one setting. Most have just one. A load that explores has a
 * trial to warm up, up to three rounds of short ones, and a last one with the winner. */
#ifndef TL_TUNE_TUNER_H
#define TL_TUNE_TUNER_H

#include "tune/ranking.h"
#include "tune/tune_cache.h"

/* Loads below the first size leave the store alone, and those below the second only read it. */
#define TL_WORTH_CONSULTING (64 * TL_MIB)
#define TL_WORTH_MEASURING (512 * TL_MIB)

#define TL_LAST_TRIAL UINT64_MAX

/* What the load tells the tuner. */
typedef struct tl_tune_input {
    tl_store *store; /* NULL for the default one. */
    tl_key key;
    tl_setting defaults;
    unsigned engines; /* A bit for each that works here. */
    uint64_t bytes;
    bool is_storage_bound; /* Its speed will be that of the storage: nothing else holds it back. */
} tl_tune_input;

typedef struct tl_trial {
    tl_setting setting;
    uint64_t bytes;
} tl_trial;

/* It starts zeroed, and a load that is not to be tuned leaves it so. */
typedef struct tl_tuner {
    tl_tune_input input;
    tl_tune_cache_state cache_state;
    tl_best_setting stored;
    tl_trial trial;
    bool is_tuned;
    bool has_explored;
    const char *outcome; /* For the report. */

    tl_ranking ranking;
    tl_candidate candidates[6];
    tl_candidate *running; /* NULL while warming up. */
    double lost_seconds;
} tl_tuner;

/* Each of these sets the next trial. A rate is in bytes a second; 0 says that the trial is no
 * measure of the storage after all, because it found its bytes cached, say. */
void tl_tuner_start(tl_tuner *tuner, const tl_tune_input *input);
void tl_tuner_advance(tl_tuner *tuner, double rate);

/* After the last trial. */
void tl_tuner_finish(tl_tuner *tuner, double rate);

#endif
