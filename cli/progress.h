/* A progress bar on standard error, if that is a terminal and the work takes a while. */
#ifndef TL_CLI_PROGRESS_H
#define TL_CLI_PROGRESS_H

#include <tensorlift/tensorlift.h>

typedef struct progress_bar {
    double started;
    double drawn;   /* When it was drawn last, or else when it started. */
    bool has_first; /* The first report that had a total, and its time. */
    uint64_t first_done;
    double first_at;
} progress_bar;

double seconds_now(void);

/* Returns the callback whose context is the bar, or NULL if nobody would see it. */
tl_progress_callback progress_bar_start(progress_bar *bar);
void progress_bar_clear(const progress_bar *bar);

#endif
