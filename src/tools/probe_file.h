/* A model to measure storage with, and windows that go round it. */
#ifndef TL_TOOLS_PROBE_FILE_H
#define TL_TOOLS_PROBE_FILE_H

#include <tensorlift/load.h>

/* It starts zeroed. */
typedef struct tl_probe_file {
    tl_model *model;
    int descriptor; /* Of a file of our own, plus one. */
    tl_request *requests;
    tl_slice ends[2];
    size_t tensor;    /* Where the next window starts. */
    uint64_t element; /* In that tensor. */
} tl_probe_file;

/* Opens the model at `path` if it is large enough, and else writes a nameless one on the same
 * mount, for up to so many seconds. Close it after a failure too. */
tl_status tl_probe_file_open(tl_probe_file *probe_file, const char *path, double seconds,
                             tl_error *error);
void tl_probe_file_close(tl_probe_file *probe_file);

/* Has the options request about `size` bytes that follow the last window, so that a device's own
 * cache is of little help. `evicts` drops the model from the page cache. */
void tl_probe_file_advance(tl_probe_file *probe_file, uint64_t size, bool evicts,
                           tl_load_options *options);

#endif
