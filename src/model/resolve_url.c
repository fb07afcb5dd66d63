/* Opening the model at a URL. Whether that names a file or a folder is found by trying, and the
 * files come from the Hub's cache if that has them all. */
#include "base/error.h"
#include "base/heap.h"
#include "format/filename.h"
#include "model/resolve.h"
#include "net/endpoint.h"
#include "net/hub_cache.h"
#include "source/file/file.h"
#include "source/url.h"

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

/* Without a listing, only the usual names are tried. */
static tl_status probe_folder(tl_resolver *resolver, const char *folder, tl_error *error) {
    tl_error first;
    if (tl_resolve_file(resolver, folder, TL_SINGLE_NAME, &first) == TL_OK)
        return look_for_index(resolver, folder, error);
    if (!tl_resolver_found_nothing(resolver, &first))
        return tl_fail_as(error, &first);
    tl_status status = tl_resolve_file(resolver, folder, TL_USUAL_INDEX, error);
    if (status == TL_OK || !tl_resolver_found_nothing(resolver, error))
        return status;
    tl_fail_as(error, &first);
    if (first.status == TL_ERROR_NOT_FOUND && strstr(first.message, "RevisionNotFound"))
        tl_error_append(error, "; the repository has no such revision");
    else if (first.status == TL_ERROR_NOT_FOUND && !strstr(first.message, "NoSuchBucket") &&
             !strstr(first.message, "ContainerNotFound"))
        tl_error_append(error, "; nor is there a " TL_USUAL_INDEX
                               ", so give the URL of the file or the index itself");
    return first.status;
}

static bool lists_weights(const tl_resolver *resolver) {
    for (size_t i = 0; resolver->is_listed && i < resolver->listing.count; i++) {
        if (tl_filename_parse(resolver->listing.files[i].name).role != TL_FILE_OTHER)
            return true;
    }
    return false;
}

/* Each of these opens the model from `folder`, which is its own or its place in the cache. */
typedef tl_status (*opener)(tl_resolver *resolver, const char *folder, tl_error *error);

static tl_status open_leaf(tl_resolver *resolver, const char *folder, tl_error *error) {
    return tl_resolve_file(resolver, folder, resolver->model->endpoint->leaf, error);
}

/* A server may hide files from its listing, so one that has no weights is only the last word. */
static tl_status open_folder(tl_resolver *resolver, const char *folder, tl_error *error) {
    if (lists_weights(resolver) || (resolver->variant && resolver->is_listed))
        return tl_resolve_folder(resolver, folder, error);
    if (resolver->variant)
        return TL_FAIL(error, TL_ERROR_NOT_FOUND,
                       "%s: the server does not list this folder, so give the URL of the variant's "
                       "own file or index",
                       tl_show_string(resolver->model->path).text);
    tl_status status = probe_folder(resolver, folder, error);
    if (status == TL_OK || !tl_resolver_found_nothing(resolver, error))
        return status;
    return resolver->is_listed && resolver->listing.count > 0
               ? tl_resolve_folder(resolver, folder, error)
               : tl_resolve_pytorch_folder(resolver, folder, status, error);
}

static tl_status open_from_cache(tl_resolver *resolver, opener open, tl_error *error) {
    tl_model *model = resolver->model;
    size_t warned = resolver->warnings.size;
    model->kind = &tl_file_source_ops;
    model->endpoint->is_located = true;
    tl_status status = open(resolver, tl_snapshot_path(model->endpoint, model->folder).text, error);
    if (status != TL_OK) {
        tl_model_clear(model);
        model->kind = &tl_url_source_ops;
        resolver->warnings.size = warned;
    }
    return status;
}

static tl_status open_cached_or_remote(tl_resolver *resolver, opener open, tl_error *error) {
    const tl_model *model = resolver->model;
    const tl_hub_entry *entry = &model->endpoint->hub_entry;
    if (!tl_has_snapshot(model->endpoint))
        return open(resolver, model->folder, error);
    tl_status status = open_from_cache(resolver, open, error);
    return status == TL_OK || entry->is_offline ? status : open(resolver, model->folder, error);
}

static bool is_worth_a_commit(const tl_endpoint *endpoint) {
    const tl_hub_entry *entry = &endpoint->hub_entry;
    return entry->path && !entry->commit[0] && !entry->is_offline && tl_is_folder(entry->path);
}

/* The cache is of use only once the commit is known. The Hub names that for any file. */
static tl_status ask_for_commit(const tl_resolver *resolver, const char *folder, const char *name,
                                bool *is_unreachable, tl_error *error) {
    char *path = tl_concatenate(folder, name, "");
    tl_status status =
        path ? tl_ask_for_hint(resolver->model->endpoint, path,
                               tl_cancel_check_of(resolver->canceller), is_unreachable, error)
             : tl_fail_memory(error);
    free(path);
    return status == TL_ERROR_CANCELLED || status == TL_ERROR_MEMORY ? status : TL_OK;
}

/* A listing that fails leaves the resolver without one, and `*is_doubtful` says whether more effort
 * might succeed. */
static tl_status try_listing(tl_resolver *resolver, tl_effort effort, bool *is_doubtful,
                             tl_error *error) {
    const tl_model *model = resolver->model;
    tl_file_list *listing = &resolver->listing;
    tl_file_list_free(listing);
    tl_status status =
        tl_lookup_list(tl_resolver_lookup(resolver), model->folder, effort, listing, error);
    resolver->is_listed = status == TL_OK;
    *is_doubtful = status != TL_OK && status != TL_ERROR_UNSUPPORTED;
    /* A mirror may name it only for a file that exists. */
    for (size_t i = 0; status == TL_OK && i < listing->count && is_worth_a_commit(model->endpoint);
         i++) {
        if (!listing->files[i].is_folder)
            return ask_for_commit(resolver, model->folder, listing->files[i].name, &(bool){0},
                                  error);
    }
    return status == TL_ERROR_CANCELLED || status == TL_ERROR_MEMORY ? status : TL_OK;
}

/* The usual names need no listing, so a folder that is slow to list waits for one only without
 * them. */
tl_status tl_resolve_remote_folder(tl_resolver *resolver, tl_error *error) {
    bool is_doubtful = false;
    tl_status status =
        resolver->is_listed ? TL_OK : try_listing(resolver, TL_EFFORT_QUICK, &is_doubtful, error);
    if (status == TL_OK)
        status = open_cached_or_remote(resolver, open_folder, error);
    if (status == TL_OK || !is_doubtful || !tl_resolver_found_nothing(resolver, error))
        return status;
    tl_error cause;
    if (try_listing(resolver, TL_EFFORT_FULL, &is_doubtful, &cause) != TL_OK || is_doubtful)
        return tl_fail_as(error, &cause);
    return resolver->is_listed ? open_cached_or_remote(resolver, open_folder, error) : status;
}

static tl_status open_as_folder(tl_resolver *resolver, tl_error *error) {
    const tl_endpoint *endpoint = resolver->model->endpoint;
    tl_status status =
        tl_resolver_set_folder(resolver, endpoint->folder, endpoint->leaf, true, error);
    return status == TL_OK ? tl_resolve_remote_folder(resolver, error) : status;
}

/* For the name of a folder, a server may send an error, an empty file or a page. */
static tl_status open_file_or_folder(tl_resolver *resolver, tl_error *error) {
    const tl_endpoint *endpoint = resolver->model->endpoint;
    resolver->is_listed = false;
    if (!endpoint->leaf[0])
        return open_as_folder(resolver, error);
    tl_error as_file;
    tl_status status = tl_resolver_set_folder(resolver, endpoint->folder, "", false, &as_file);
    if (status == TL_OK)
        status = open_cached_or_remote(resolver, open_leaf, &as_file);
    bool was_absent = status != TL_OK && (tl_resolver_found_nothing(resolver, &as_file) ||
                                          endpoint->hub_entry.is_offline);
    if (status == TL_OK || tl_has_suffix(endpoint->leaf, TL_SUFFIX) ||
        tl_has_suffix(endpoint->leaf, ".json") || resolver->model->tensors ||
        (!was_absent && status != TL_ERROR_FORMAT))
        return status == TL_OK ? TL_OK : tl_fail_as(error, &as_file);
    tl_model_clear(resolver->model);
    status = open_as_folder(resolver, error);
    bool was_file = !was_absent && status != TL_OK && tl_resolver_found_nothing(resolver, error) &&
                    resolver->listing.count == 0;
    return was_file ? tl_fail_as(error, &as_file) : status;
}

static tl_status open_offline(tl_resolver *resolver, tl_error *error) {
    tl_hub_entry *entry = &resolver->model->endpoint->hub_entry;
    bool has_commit = entry->path && (entry->commit[0] || tl_read_ref(entry));
    tl_status status = has_commit ? open_file_or_folder(resolver, error)
                                  : tl_fail_system(error, ENOENT, resolver->model->path,
                                                   "find it in the Hub's cache");
    if (status == TL_ERROR_NOT_FOUND)
        tl_error_append(error, "; the Hub is not asked, since HF_HUB_OFFLINE is set");
    return status;
}

/* As the Hub's own client, this makes do with the version that was seen last. */
static tl_status open_unreachable(tl_resolver *resolver, const tl_error *cause, tl_error *error) {
    tl_hub_entry *entry = &resolver->model->endpoint->hub_entry;
    entry->is_offline = true;
    tl_status status = open_offline(resolver, error);
    if (status == TL_OK ||
        (resolver->is_listed && tl_file_list_find(&resolver->listing, TL_PIPELINE_INDEX, false))) {
        tl_warn(resolver->warner, "%s; so the cached commit %s is read, which may be out of date",
                cause->message, entry->commit);
        return resolver->model->shard_count > 0 ? TL_OK : status;
    }
    entry->is_offline = false;
    entry->commit[0] = '\0';
    return open_file_or_folder(resolver, error);
}

static tl_status open_online(tl_resolver *resolver, tl_error *error) {
    const tl_endpoint *endpoint = resolver->model->endpoint;
    bool is_unreachable = false;
    tl_error cause;
    if (is_worth_a_commit(endpoint) &&
        ask_for_commit(resolver, endpoint->folder,
                       endpoint->leaf[0] ? endpoint->leaf : TL_SINGLE_NAME, &is_unreachable,
                       &cause) != TL_OK)
        return tl_fail_as(error, &cause);
    return is_unreachable ? open_unreachable(resolver, &cause, error)
                          : open_file_or_folder(resolver, error);
}

tl_status tl_resolve_url(tl_resolver *resolver, const char *url, tl_error *error) {
    tl_model *model = resolver->model;
    tl_status status =
        tl_endpoint_open(url, resolver->endpoint_options, tl_cancel_check_of(resolver->canceller),
                         &model->endpoint, error);
    if (status != TL_OK)
        return status;
    model->path = tl_concatenate(model->endpoint->path, "", "");
    if (!model->path)
        return tl_fail_memory(error);
    tl_error cause;
    status = (model->endpoint->hub_entry.is_offline ? open_offline : open_online)(resolver, &cause);
    return status == TL_OK ? TL_OK : tl_fail_as(error, &cause);
}
