#include "progress.h"

#include <time.h>
#include <unistd.h>

#include "output.h"

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool draw(void *context, uint64_t done, uint64_t total) {
    static const char full[] = "##############################";
    const int width = sizeof full - 1;
    progress_bar *bar = context;
    double now = seconds_now();
    if (total == 0 || now - bar->drawn < 0.1)
        return true;
    bar->drawn = now;
    double share = (double)done / (double)total;
    fprintf(stderr, "\r[%-*.*s] %3.0f%%  %s of %s  %.2f GB/s\033[K", width, (int)(share * width),
            full, share * 100, format_bytes(done).text, format_bytes(total).text,
            (double)done / 1e9 / (now - bar->started));
    return true;
}

tl_progress_callback progress_bar_start(progress_bar *bar) {
    bar->started = bar->drawn = seconds_now();
    return isatty(STDERR_FILENO) ? draw : NULL;
}

void progress_bar_clear(const progress_bar *bar) {
    if (bar->drawn > bar->started)
        fputs("\r\033[K", stderr);
}
