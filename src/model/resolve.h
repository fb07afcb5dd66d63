/* From a path or a URL to a model's shards: a file is one, an index names them, and a folder holds
 * either. */
#ifndef TL_MODEL_RESOLVE_H
#define TL_MODEL_RESOLVE_H

#include "base/warning.h"
#include "model/model.h"
#include "os/cancel.h"
#include "os/listing.h"

/* One attempt to open a model. It fails with TL_ERROR_CHANGED if a save got in its way. */
typedef struct tl_resolver {
    tl_model *model;
    tl_shard_options options;
    tl_canceller *canceller;
    tl_warner warner;    /* The caller hears these only if the attempt succeeds. */
    bool may_have_raced; /* It found no model, though no change to the folder showed. */
} tl_resolver;

/* In all of these, `folder` is a path or a URL that ends with a slash. */
tl_status tl_resolve_file(tl_resolver *resolver, const char *folder, const char *name,
                          tl_error *error);

/* Reads these files as one model. */
tl_status tl_resolve_shards(tl_resolver *resolver, const char *folder, const char *const *names,
                            size_t count, tl_error *error);

/* For a model that is model.safetensors so far, beside what may be an index. It becomes that of the
 * index if this names the file as one of several. `*hides_index` says whether it stays in front of
 * an index that describes something else. */
tl_status tl_resolve_beside_single(tl_resolver *resolver, const char *folder, const char *index,
                                   bool *hides_index, tl_error *error);

tl_status tl_resolve_folder(tl_resolver *resolver, const char *folder, tl_error *error);
tl_status tl_resolve_url(tl_resolver *resolver, const char *url, tl_error *error);

#endif
