/* Opening a model that may be the result of deltas, or a version in a published folder. */
#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "delta/patched.h"
#include "delta/versions.h"
#include "format/filename.h"
#include "net/endpoint.h"

enum {
    MOST_ATTEMPTS = 4 /* While a publisher keeps pruning the version. */
};

/* Its companions lie in the published folder, and messages name that. */
static tl_status adopt_folder(tl_model *model, const tl_versions *versions, uint64_t number,
                              tl_error *error) {
    free(model->path);
    free(model->folder);
    model->path = tl_concatenate(versions->shown.text, "", "");
    model->folder =
        tl_concatenate(versions->shown.text, tl_missing_slash(versions->shown.text), "");
    model->version = number;
    model->shard_endpoint = model->endpoint;
    model->endpoint = tl_endpoint_retain(versions->endpoint);
    if (model->path && model->folder)
        return TL_OK;
    return tl_fail_memory(error);
}

static tl_status open_full(const tl_versions *versions, const tl_version *full,
                           const tl_model_options *options, tl_model **model, tl_error *error) {
    tl_model_options own = versions->options;
    own.hold_files = options->hold_files;
    own.key = options->key;
    tl_content_id id;
    tl_status status = tl_model_open_stored(
        tl_versions_path(versions, tl_full_folder(full).text).text, &own, model, error);
    if (status != TL_OK || options->key ||
        (status = tl_model_identify(*model, &id, error)) != TL_OK ||
        strcmp(id.text, full->info.id.text) == 0)
        return status;
    return TL_FAIL(error, TL_ERROR_DAMAGED, "%s: this is not version %" PRIu64,
                   tl_show_string((*model)->path).text, full->info.number);
}

/* Close the model after a failure too. */
static tl_status open_version(const tl_versions *versions, const tl_model_options *options,
                              tl_model **model, tl_error *error) {
    const tl_version *first = versions->items;
    uint64_t newest = first[versions->count - 1].info.number;
    uint64_t number = options->version ? options->version : newest;
    if (number < first->info.number || number > newest)
        return TL_FAIL(error, TL_ERROR_NOT_FOUND,
                       "%s: there is no version %" PRIu64 ", but %" PRIu64 " to %" PRIu64,
                       tl_show_string(versions->shown.text).text, number, first->info.number,
                       newest);
    const tl_version *wanted = first + (number - first->info.number);
    const tl_version *version = wanted;
    while (version->info.full_size == 0)
        version--;
    tl_model_options whole = *options;
    whole.key = version == wanted ? options->key : NULL;
    tl_status status = open_full(versions, version, &whole, model, error);
    while (status == TL_OK && version < wanted) {
        tl_delta *delta = NULL;
        status = tl_version_read_delta(versions, ++version, &delta, error);
        if (status == TL_OK)
            status = tl_model_patch(*model, delta, error);
    }
    if (status == TL_OK)
        status = adopt_folder(*model, versions, number, error);
    if (status == TL_OK && (*model)->patching && options->key && options->key[0])
        status = tl_model_select_patched(*model, tl_text_of(options->key), error);
    return status;
}

/* Whether a failure to read a list says more than that to open the folder did. */
static bool says_more(const tl_error *cause, tl_status outcome) {
    tl_status status = cause->status;
    return status == TL_ERROR_CANCELLED || status == TL_ERROR_UNSUPPORTED ||
           status == TL_ERROR_MEMORY || cause->system_code == EIO ||
           (status == TL_ERROR_FORMAT && outcome == TL_ERROR_NOT_FOUND);
}

/* `outcome` is what came of opening it as any other folder. It stands, with its error, unless the
 * folder has a list of versions. */
static tl_status open_published(const char *path, const tl_model_options *options,
                                tl_status outcome, tl_model **model, tl_error *error) {
    for (int left = MOST_ATTEMPTS; left > 0; left--) {
        tl_versions *versions = NULL;
        tl_error cause;
        tl_status status = tl_versions_open(path, options, &versions, &cause);
        bool is_listed = status == TL_OK && versions->count > 0;
        if (is_listed)
            outcome = open_version(versions, options, model, error);
        else if (status != TL_OK && (options->version || says_more(&cause, outcome)))
            outcome = tl_fail_as(error, &cause);
        tl_versions_close(versions);
        if (!is_listed || (outcome != TL_ERROR_NOT_FOUND && outcome != TL_ERROR_CHANGED))
            break;
        tl_model_close(*model);
        *model = NULL;
    }
    return outcome;
}

static tl_status open_base(const char *path, const tl_model_options *options, tl_model **model,
                           tl_error *error) {
    tl_error cause;
    tl_status status =
        options->version ? TL_FAIL(&cause, TL_ERROR_NOT_FOUND, "%s: no version is published there",
                                   tl_show_location(path).text)
                         : tl_model_open_stored(path, options, model, &cause);
    /* S3 answers 403 for a missing key, unless the caller may list the bucket. */
    bool is_absent =
        status == TL_ERROR_NOT_FOUND || (status != TL_OK && cause.system_code == EACCES);
    if (is_absent && path[0] && !options->safetensors_only && !tl_is_weights_name(path))
        status = open_published(path, options, status, model, &cause);
    return status == TL_OK ? TL_OK : tl_fail_as(error, &cause);
}

static tl_status apply_deltas(tl_model *model, const tl_model_options *options, tl_error *error) {
    const tl_delta *earlier = NULL;
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < options->delta_count; i++) {
        tl_delta *delta = NULL;
        status = tl_delta_read(&options->deltas[i], 1, options, &delta, error);
        if (status == TL_OK && earlier)
            status = tl_check_order(earlier, delta, error);
        if (status == TL_OK)
            status = tl_model_patch(model, delta, error);
        else
            tl_delta_close(delta);
        earlier = delta;
        model->version = 0;
    }
    return status;
}

tl_status tl_model_open(const char *path, const tl_model_options *given, tl_model **result,
                        tl_error *error) {
    if (result)
        *result = NULL;
    if (!result || !path)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_model_open needs a path and an output");
    tl_model_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_model_options", error);
    if (status != TL_OK)
        return status;
    options.struct_size = sizeof options;
    if (options.delta_count > 0 && !options.deltas)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "delta_count is set, but deltas is NULL");
    tl_model *model = NULL;
    status = open_base(path, &options, &model, error);
    if (status == TL_OK)
        status = apply_deltas(model, &options, error);
    if (status == TL_OK)
        *result = model;
    else
        tl_model_close(model);
    return status;
}
