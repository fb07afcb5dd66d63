/* The stand-in's clock. With STANDIN_LINK_GBPS set, calls and copies take time, and copies move no
 * bytes, so that they cost the host no more than real ones do. That shows how well a load overlaps
 * its work. The costs are assumptions, so its figures are no GPU's. */
#ifndef TESTS_STANDIN_CLOCK_H
#define TESTS_STANDIN_CLOCK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In nanoseconds. */
enum {
    CALL_COST = 3000,
    ALLOCATION_COST = 200000,
    PINNING_COST = 100000, /* And as much again for each MiB. */
};

void start_clock(void);
bool is_timed(void);
uint64_t now(void);

/* These do nothing unless it is timed. The first keeps its CPU busy. */
void spend(uint64_t nanoseconds);
void sleep_until(uint64_t time);

/* Gives a copy the GPU's link from `earliest` on, or when that is free. Returns when the copy ends.
 * The caller has the driver's lock. */
uint64_t occupy_link(int gpu, uint64_t earliest, size_t size);

#endif
