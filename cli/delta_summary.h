/* Saying what a delta is, and how much it changes. */
#ifndef TL_CLI_DELTA_SUMMARY_H
#define TL_CLI_DELTA_SUMMARY_H

#include <tensorlift/tensorlift.h>

void print_delta(const tl_delta *delta);

/* A row for each tensor that differs. */
void print_delta_tensors(const tl_delta *delta);

#endif
