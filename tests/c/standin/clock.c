#include "clock.h"

#include <stdlib.h>
#include <time.h>

#include "base/arithmetic.h"
#include "standin.h"

#define SECOND 1000000000

static double bytes_in_a_nanosecond;
static uint64_t free_at[STANDIN_GPUS];

void start_clock(void) {
    const char *rate = getenv("STANDIN_LINK_GBPS");
    bytes_in_a_nanosecond = rate ? strtod(rate, NULL) : 0;
}

bool is_timed(void) {
    return bytes_in_a_nanosecond > 0;
}

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

void spend(uint64_t nanoseconds) {
    for (uint64_t end = is_timed() ? now() + nanoseconds : 0; end > 0 && now() < end;)
        continue;
}

void sleep_until(uint64_t time) {
    struct timespec end = {(time_t)(time / SECOND), (long)(time % SECOND)};
    while (is_timed() && now() < time)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
}

uint64_t occupy_link(int gpu, uint64_t earliest, size_t size) {
    uint64_t start = tl_max(tl_max(free_at[gpu], earliest), now());
    return free_at[gpu] = start + (uint64_t)((double)size / bytes_in_a_nanosecond);
}
