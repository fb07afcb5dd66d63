/* From a path or a URL to a model's shards: a file is one, an index names them, and a folder holds
 * either. */
#ifndef TL_LOAD_RESOLVE_H
#define TL_LOAD_RESOLVE_H

#include <pthread.h>

#include "load/model.h"

typedef struct tl_resolver {
    tl_model *model;
    const tl_model_options *options;
    pthread_t caller;
    atomic_bool is_cancelled;
} tl_resolver;

/* `folder` is a path or a URL that ends with a slash. */
tl_status tl_resolve_file(tl_resolver *resolver, const char *folder, const char *name,
                          tl_error *error);
tl_status tl_resolve_url(tl_resolver *resolver, const char *url, tl_error *error);

#endif
