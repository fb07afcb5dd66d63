/* A URL as a source. Its engine makes ranged requests, many at once on each thread. */
#ifndef TL_SOURCE_URL_H
#define TL_SOURCE_URL_H

#include "net/object.h"
#include "source/source.h"

/* Its `open` takes the model's tl_endpoint as the context. */
extern const tl_source_ops tl_url_source_ops;

/* Returns the object behind a URL, or NULL for any other kind. */
tl_object *tl_source_object(const tl_source *source);

#endif
