/* Which loads are tuned, and what the tuner needs to know of them. */
#ifndef TL_TUNE_TUNING_H
#define TL_TUNE_TUNING_H

#include "source/source.h"
#include "tune/tuner.h"

/* For a load of local files, with the strategy that was chosen for it. */
tl_tune_input tl_tune_input_of(const tl_workload *workload, const tl_strategy *strategy);

/* Starts the tuner if the load is one to tune, and has the strategy follow its first trial. */
void tl_tuning_start(tl_tuner *tuner, tl_strategy *strategy, const tl_workload *workload);

/* Has the strategy follow the tuner's next trial. */
void tl_tuning_follow(const tl_tuner *tuner, tl_strategy *strategy, const tl_workload *workload);

#endif
