#include "progress.h"

#include <time.h>
#include <unistd.h>

#include "output.h"

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* What was there at the start, as after a resumed pull, says nothing about the speed. */
static double measure_rate(progress_bar *bar, uint64_t done, uint64_t total, double now) {
    if (!bar->has_first && total > 0) {
        bar->has_first = true;
        bar->first_done = done;
        bar->first_at = now;
    }
    return now > bar->first_at && done > bar->first_done
               ? (double)(done - bar->first_done) / (now - bar->first_at)
               : 0;
}

static void print_time_left(double seconds) {
    unsigned long whole = (unsigned long)seconds + 1;
    if (whole < 3600)
        fprintf(stderr, "  %lu:%02lu left", whole / 60, whole % 60);
    else
        fprintf(stderr, "  %lu:%02lu:%02lu left", whole / 3600, whole / 60 % 60, whole % 60);
}

static bool draw(void *context, uint64_t done, uint64_t total) {
    static const char full[] = "########################";
    const int width = sizeof full - 1;
    progress_bar *bar = context;
    double now = seconds_now();
    double rate = measure_rate(bar, done, total, now);
    if (total == 0 || now - bar->drawn < 0.1)
        return true;
    bar->drawn = now;
    double share = (double)done / (double)total;
    fprintf(stderr, "\r[%-*.*s] %3.0f%%  %s of %s  %.2f GB/s", width, (int)(share * width), full,
            share * 100, format_bytes(done).text, format_bytes(total).text, rate / 1e9);
    if (rate > 0 && done < total)
        print_time_left((double)(total - done) / rate);
    fputs("\033[K", stderr);
    return true;
}

tl_progress_callback progress_bar_start(progress_bar *bar) {
    double now = seconds_now();
    *bar = (progress_bar){now, .drawn = now};
    return isatty(STDERR_FILENO) ? draw : NULL;
}

void progress_bar_clear(const progress_bar *bar) {
    if (bar->drawn > bar->started)
        fputs("\r\033[K", stderr);
}
