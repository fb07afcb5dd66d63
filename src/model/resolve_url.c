/* Telling whether a URL names a file or a folder, by trying. */
#include "base/error.h"
#include "base/heap.h"
#include "format/filename.h"
#include "model/resolve.h"
#include "net/endpoint.h"

/* S3 answers 403 for a missing key, unless the caller may list the bucket. */
static bool found_nothing(const tl_resolver *resolver, const tl_error *failure) {
    return !resolver->model->shards && !resolver->model->index.path &&
           (failure->status == TL_ERROR_NOT_FOUND || failure->system_code == EACCES);
}

static tl_status look_for_index(tl_resolver *resolver, const char *folder, tl_error *error) {
    bool hides_index = false;
    tl_status status =
        tl_resolve_beside_single(resolver, folder, TL_USUAL_INDEX, &hides_index, error);
    if (hides_index)
        tl_warn(resolver->warner,
                "%s: " TL_SINGLE_NAME
                " decides what the model is, which passes over " TL_USUAL_INDEX,
                tl_show_string(resolver->model->path).text);
    return status;
}

/* HTTP cannot list a folder, so only the usual names are tried. */
static tl_status probe_folder(tl_resolver *resolver, const char *folder, tl_error *error) {
    tl_error first;
    if (tl_resolve_file(resolver, folder, TL_SINGLE_NAME, &first) == TL_OK)
        return look_for_index(resolver, folder, error);
    if (!found_nothing(resolver, &first))
        return tl_fail_as(error, &first);
    tl_status status = tl_resolve_file(resolver, folder, TL_USUAL_INDEX, error);
    if (status == TL_OK || !found_nothing(resolver, error))
        return status;
    tl_fail_as(error, &first);
    if (first.status == TL_ERROR_NOT_FOUND)
        tl_error_append(error, "; nor is there a " TL_USUAL_INDEX
                               ", so give the URL of the file or the index itself");
    return first.status;
}

/* For the name of a folder, a server may send an error, an empty file or a page. */
static tl_status open_file_or_folder(tl_resolver *resolver, const tl_endpoint *endpoint,
                                     tl_error *error) {
    tl_error as_file;
    tl_status status = tl_resolve_file(resolver, endpoint->folder, endpoint->leaf, &as_file);
    bool was_absent = status != TL_OK && found_nothing(resolver, &as_file);
    if (status == TL_OK || tl_has_suffix(endpoint->leaf, TL_SUFFIX) ||
        tl_has_suffix(endpoint->leaf, ".json") || resolver->model->tensors ||
        (!was_absent && status != TL_ERROR_FORMAT))
        return status == TL_OK ? TL_OK : tl_fail_as(error, &as_file);
    tl_model_clear(resolver->model);
    char *folder = tl_concatenate(endpoint->folder, endpoint->leaf, "/");
    status = folder ? probe_folder(resolver, folder, error) : tl_fail_memory(error);
    free(folder);
    bool was_file = !was_absent && status != TL_OK && found_nothing(resolver, error);
    return was_file ? tl_fail_as(error, &as_file) : status;
}

tl_status tl_resolve_url(tl_resolver *resolver, const char *url, tl_error *error) {
    tl_model *model = resolver->model;
    tl_status status = tl_endpoint_open(url, &model->endpoint, error);
    if (status != TL_OK)
        return status;
    model->path = tl_concatenate(model->endpoint->path, "", "");
    if (!model->path)
        return tl_fail_memory(error);
    tl_error cause;
    status = model->endpoint->leaf[0] ? open_file_or_folder(resolver, model->endpoint, &cause)
                                      : probe_folder(resolver, model->endpoint->folder, &cause);
    return status == TL_OK ? TL_OK : tl_fail_as(error, &cause);
}
