/* Asking whether a range of a file is in the page cache. */
#ifndef TL_SOURCE_FILE_RESIDENCY_H
#define TL_SOURCE_FILE_RESIDENCY_H

#include <stdatomic.h>

#include "os/file.h"
#include "os/mount.h"

/* The ways to ask, best first. */
typedef enum tl_probe {
    TL_PROBE_CACHESTAT, /* Exact. Needs Linux 6.5, and a file that the user owns or may write. */
    TL_PROBE_NOWAIT,    /* Samples pages with reads that may not wait. Works for any user. */
    TL_PROBE_MINCORE,   /* Claims that all is cached, unless the user owns or may write the file. */
    TL_PROBE_NONE,
} tl_probe;

typedef enum tl_residency {
    TL_COLD,
    TL_CACHED,
    TL_UNKNOWN,
} tl_residency;

/* For one open file, and any number of threads. It moves to the next way when one is refused. */
typedef struct tl_prober {
    _Atomic(tl_probe) way;
} tl_prober;

void tl_prober_init(tl_prober *prober, const tl_mount *mount);

/* A range counts as cached when nearly all of it is. The file has readahead switched off. */
tl_residency tl_prober_ask(tl_prober *prober, const tl_file *file, uint64_t begin, uint64_t end);

#endif
