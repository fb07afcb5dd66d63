/* A file that is open for loading, and the choice between its two ways in. */
#ifndef TL_SOURCE_SOURCE_H
#define TL_SOURCE_SOURCE_H

#include <tensorlift/load.h>

#include "source/residency.h"

typedef struct tl_source {
    tl_file file;
    tl_file direct; /* The same file with O_DIRECT; closed if that is refused or not wanted. */
    atomic_bool refuses_direct;
    const tl_mount *mount;
    tl_cache cache;
    tl_prober prober;
    void *cufile;                         /* Its handle, once it is registered. */
    _Atomic(const char *) cufile_refusal; /* Why cuFile does not serve it. */
} tl_source;

typedef enum tl_route {
    TL_ROUTE_COPY,     /* From the page cache, which has the range. */
    TL_ROUTE_BUFFERED, /* Through the page cache, which may have to fetch it. */
    TL_ROUTE_DIRECT,
    TL_ROUTE_REFUSED, /* It would be direct, if the mount allowed that. */
    TL_ROUTE_REMOTE,
} tl_route;

/* `is_sparse` says that the load leaves parts of the file out, which readahead would fetch. It
 * takes the open file over, after a failure too. */
tl_status tl_source_open(tl_source *source, const tl_file *file, const tl_mount *mount,
                         tl_cache cache, bool is_sparse, tl_error *error);
void tl_source_close(tl_source *source);

/* Registers the file with cuFile, unless that was tried before. */
void tl_source_register(tl_source *source);

/* Whether this errno, from opening or reading directly, means that the mount does not do that. */
bool tl_is_direct_refusal(int code);

/* Any number of threads may ask. */
tl_route tl_source_route(tl_source *source, uint64_t begin, uint64_t end);

#endif
