/* The training metadata of one model, and of many files at once. */
#include <tensorlift/training.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/url.h"
#include "format/decode.h"
#include "model/model.h"
#include "os/machine.h"
#include "os/thread_group.h"
#include "tools/sidecar.h"
#include "tools/walk.h"

enum {
    LEAST_THREADS = 8, /* Cold headers are mostly waited for. */
    MOST_THREADS = 64,
};

tl_status tl_training_metadata(const tl_model *model, tl_value **metadata, tl_error *error) {
    if (metadata)
        *metadata = NULL;
    if (!model || !metadata)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_training_metadata needs a model and an output");
    tl_status status = tl_decode_metadata(model->metadata, model->metadata_count, metadata, error);
    if (status != TL_OK)
        tl_error_prefix_path(error, model->path);
    return status;
}

typedef struct catalog {
    tl_training_options options;
    tl_training_callback callback;
    void *context;
    tl_listing paths;
    /* A thread holds its entry until it is due, so no more wait than there are threads. */
    pthread_mutex_t lock;
    pthread_cond_t is_due[MOST_THREADS];
    size_t due;
    bool is_cancelled;
} catalog;

typedef struct result {
    tl_model *model;
    tl_value *metadata;
    char *json;
    tl_sidecar sidecar;
    tl_error warning;
} result;

static tl_status open_model(const char *path, bool lenient, result *result, tl_error *error) {
    tl_model_options options = {sizeof options, .lenient = lenient};
    tl_status status = tl_model_open(path, &options, &result->model, error);
    if (status != TL_ERROR_FORMAT || !lenient ||
        tl_model_open_metadata(path, &result->model, NULL) != TL_OK)
        return status;
    result->warning = *error;
    tl_error_append(&result->warning, "; only its metadata was read");
    return TL_OK;
}

static tl_status read_metadata(const catalog *catalog, const char *path, result *result,
                               tl_error *error) {
    if (tl_is_url(path) && catalog->options.write)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: no file can be written beside a URL",
                       tl_show_location(path).text);
    /* The walk could not list it, and trying again says why. */
    if (!tl_is_url(path) && tl_has_suffix(path, "/")) {
        tl_listing listing;
        tl_status status = tl_folder_list(path, TL_SUFFIX, &listing, error);
        tl_listing_free(&listing);
        return status == TL_OK ? tl_fail_system(error, EAGAIN, path, "list the folder") : status;
    }
    tl_status status = open_model(path, catalog->options.lenient, result, error);
    if (status == TL_OK)
        status = tl_training_metadata(result->model, &result->metadata, error);
    if (status == TL_OK && catalog->options.json)
        status = tl_value_json(result->metadata, 0, &result->json, error);
    return status == TL_OK && catalog->options.write
               ? tl_sidecar_write(&result->sidecar, path, result->metadata, error)
               : status;
}

/* Returns false once the catalogue is cancelled. */
static bool deliver(catalog *catalog, size_t index, const tl_training_entry *entry) {
    pthread_mutex_lock(&catalog->lock);
    while (catalog->due != index && !catalog->is_cancelled)
        pthread_cond_wait(&catalog->is_due[index % MOST_THREADS], &catalog->lock);
    bool should_continue = !catalog->is_cancelled && catalog->callback(catalog->context, entry);
    catalog->is_cancelled = !should_continue;
    pthread_cond_signal(&catalog->is_due[++catalog->due % MOST_THREADS]);
    for (size_t i = 0; !should_continue && i < MOST_THREADS; i++)
        pthread_cond_signal(&catalog->is_due[i]);
    pthread_mutex_unlock(&catalog->lock);
    return should_continue;
}

static tl_status visit_file(void *context, size_t index, tl_error *error) {
    catalog *catalog = context;
    const char *path = catalog->paths.names[index];
    result result = {0};
    tl_shown url = tl_show_location(path);
    tl_training_entry entry = {path, .error = error};
    if (read_metadata(catalog, path, &result, error) == TL_OK)
        entry = (tl_training_entry){path,
                                    NULL,
                                    result.model,
                                    result.metadata,
                                    result.json,
                                    result.sidecar.path,
                                    result.sidecar.kept != NULL,
                                    result.sidecar.kept,
                                    result.warning.status ? result.warning.message : NULL};
    if (tl_is_url(path))
        entry.path = result.model ? tl_model_path(result.model) : url.text;
    bool should_continue = deliver(catalog, index, &entry);
    free(result.sidecar.kept);
    free(result.sidecar.path);
    free(result.json);
    tl_training_metadata_free(result.metadata);
    tl_model_close(result.model);
    return should_continue
               ? TL_OK
               : TL_FAIL(error, TL_ERROR_CANCELLED, "reading the metadata was cancelled");
}

static tl_text path_at(const void *paths, size_t position) {
    return tl_text_of(((char *const *)paths)[position]);
}

static tl_status drop_repeats(tl_listing *paths, tl_error *error) {
    tl_names seen;
    if (!tl_names_init(&seen, paths->count, path_at, paths->names))
        return tl_fail_memory(error);
    size_t kept = 0;
    for (size_t i = 0; i < paths->count; i++) {
        paths->names[kept] = paths->names[i];
        if (tl_names_add(&seen, kept) == kept)
            kept++;
        else
            free(paths->names[kept]);
    }
    paths->count = kept;
    tl_names_free(&seen);
    return TL_OK;
}

tl_status tl_training_metadata_visit(const char *const *paths, size_t count,
                                     const tl_training_options *options,
                                     tl_training_callback callback, void *context,
                                     tl_error *error) {
    catalog catalog = {.callback = callback, .context = context, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < MOST_THREADS; i++)
        catalog.is_due[i] = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    tl_status status = tl_options_copy(&catalog.options, sizeof catalog.options, options,
                                       "tl_training_options", error);
    size_t threads = tl_clamp(tl_usable_cpus(), LEAST_THREADS, MOST_THREADS);
    for (size_t i = 0; i < count && status == TL_OK; i++) {
        if (paths && paths[i] && callback)
            status = tl_walk(paths[i], threads, &catalog.paths, error);
        else
            status = TL_FAIL(error, TL_ERROR_ARGUMENT,
                             "tl_training_metadata_visit needs paths and a callback");
    }
    if (status == TL_OK)
        status = drop_repeats(&catalog.paths, error);
    if (status == TL_OK)
        status = tl_run_tasks(
            &(tl_tasks){visit_file, &catalog, catalog.paths.count, .threads = threads}, error);
    tl_listing_free(&catalog.paths);
    return status;
}
