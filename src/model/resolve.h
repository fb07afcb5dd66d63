/* From a path or a URL to a model's shards: a file is one, an index names them, and a folder holds
 * either. */
#ifndef TL_MODEL_RESOLVE_H
#define TL_MODEL_RESOLVE_H

#include <errno.h>

#include "base/warning.h"
#include "model/lookup.h"
#include "model/model.h"
#include "os/cancel.h"
#include "os/listing.h"

/* One attempt to open a model. It fails with TL_ERROR_CHANGED if a save got in its way. */
typedef struct tl_resolver {
    tl_model *model;
    tl_shard_options options;
    tl_canceller *canceller;
    tl_warner warner;    /* It adds to `warnings`, which the caller hears only after a success. */
    tl_builder warnings; /* Each ends with a NUL. */
    bool may_have_raced; /* It found no model, though no change to the folder showed. */
    tl_endpoint_options endpoint_options;
    const char *variant; /* It may be NULL. */
    bool is_listed;      /* The model's folder is remote, and `listing` has what is in it. */
    tl_file_list listing;
} tl_resolver;

/* Returns a model that has no path and no files yet, or NULL. */
tl_model *tl_model_create(const tl_source_ops *kind);

/* Sets the model's folder to `first` followed by `second`. */
tl_status tl_resolver_set_folder(tl_resolver *resolver, const char *first, const char *second,
                                 bool is_model, tl_error *error);

static inline tl_lookup tl_resolver_lookup(const tl_resolver *resolver) {
    return (tl_lookup){resolver->model->endpoint, resolver->canceller, true};
}

/* S3 answers 403 for a missing key, unless the caller may list the bucket. */
static inline bool tl_resolver_found_nothing(const tl_resolver *resolver, const tl_error *failure) {
    return !resolver->model->shards && !resolver->model->index.path &&
           (failure->status == TL_ERROR_NOT_FOUND || failure->system_code == EACCES);
}

/* In all of these, `folder` is a path or a URL that ends with a slash. */
tl_status tl_resolve_file(tl_resolver *resolver, const char *folder, const char *name,
                          tl_error *error);

/* Reads these files as one model. */
tl_status tl_resolve_shards(tl_resolver *resolver, const char *folder, const char *const *names,
                            size_t count, tl_error *error);

/* Reads the safetensors files of a distributed checkpoint. */
tl_status tl_resolve_rank_shards(tl_resolver *resolver, const char *folder, const tl_listing *files,
                                 tl_error *error);

/* For a folder that has no safetensors: tries the names of PyTorch's files. If none is there, it
 * returns `outcome` and leaves the error alone. */
tl_status tl_resolve_pytorch_folder(tl_resolver *resolver, const char *folder, tl_status outcome,
                                    tl_error *error);

/* For a model that is model.safetensors so far, beside what may be an index. It becomes that of the
 * index if this names the file as one of several. `*hides_index` says whether it stays in front of
 * an index that describes something else. */
tl_status tl_resolve_beside_single(tl_resolver *resolver, const char *folder, const char *index,
                                   bool *hides_index, tl_error *error);

/* Chooses among the files of a local folder, or else of the resolver's listing. */
tl_status tl_resolve_folder(tl_resolver *resolver, const char *folder, tl_error *error);

tl_status tl_resolve_url(tl_resolver *resolver, const char *url, tl_error *error);

/* For a model that has its endpoint and its folder. */
tl_status tl_resolve_remote_folder(tl_resolver *resolver, tl_error *error);

#endif
