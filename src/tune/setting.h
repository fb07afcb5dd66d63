/* What the tuner chooses, and its form in a store. */
#ifndef TL_TUNE_SETTING_H
#define TL_TUNE_SETTING_H

#include <tensorlift/tune.h>

#include "base/arithmetic.h"
#include "source/strategy.h"

/* Whether it is within the range that the tuner tries, and so one to take from a store. */
bool tl_setting_is_in_range(tl_setting setting);

/* A setting that has won. */
typedef struct tl_best_setting {
    tl_setting setting;
    uint64_t rate; /* Bytes a second; 0 once it has proved far off. */
    bool is_default;
} tl_best_setting;

typedef struct tl_best_setting_text {
    char text[256];
} tl_best_setting_text;

tl_best_setting_text tl_best_setting_write(const tl_best_setting *best);

/* Returns false for a value that is malformed or out of range. */
bool tl_best_setting_read(tl_bytes value, tl_best_setting *best);

#endif
