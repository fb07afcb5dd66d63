/* Which loads are tuned, and what the tuner needs to know of them. */
#ifndef TL_LOAD_RUN_TUNING_H
#define TL_LOAD_RUN_TUNING_H

#include "load/run/strategy.h"
#include "tune/tuner.h"

/* `strategy` is the default one, and `first` the source that it was chosen for. */
tl_tune_input tl_tune_input_of(const tl_plan *plan, const tl_strategy *strategy,
                               const tl_source *first);

/* Starts the tuner if the load is one to tune, and has the strategy follow its first trial. */
void tl_tuning_start(tl_tuner *tuner, tl_strategy *strategy, const tl_plan *plan,
                     const tl_load_options *options, tl_source *first);

#endif
