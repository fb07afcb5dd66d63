/* Choosing the strategy for local files, from their mounts and from what is cached. */
#ifndef TL_SOURCE_FILE_CHOOSE_H
#define TL_SOURCE_FILE_CHOOSE_H

#include "source/source.h"

tl_status tl_choose_file_strategy(tl_strategy *strategy, const tl_workload *workload,
                                  tl_error *error);

/* Asks the page cache for the samples. A wrong guess costs some speed and nothing else. */
bool tl_looks_cached(const tl_workload *workload);

#endif
