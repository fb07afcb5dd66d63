/* From a path or a URL to a model's shards: a file is one, an index names them, and a folder holds
 * either. */
#include "base/crew.h"
#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/path.h"
#include "base/system.h"
#include "base/url.h"
#include "format/frame.h"
#include "load/folder.h"
#include "load/model.h"

/* Headers are read in parallel, because on a cold disk or a network each one is mostly waiting. */
enum {
    SHARDS_PER_THREAD = 4,
    MOST_THREADS = 8,
    MOST_REMOTE_THREADS = 16,
};

typedef struct resolver {
    tl_model *model;
    const tl_model_options *options;
    pthread_t caller;
    atomic_bool is_cancelled;
} resolver;

static bool goes_on(void *context) {
    resolver *resolver = context;
    const tl_model_options *options = resolver->options;
    if (!resolver->is_cancelled && options->progress &&
        pthread_equal(pthread_self(), resolver->caller))
        resolver->is_cancelled = !options->progress(options->progress_context, 0, 0);
    return !resolver->is_cancelled;
}

static tl_status open_start(resolver *resolver, const char *path, tl_opening *opening,
                            tl_error *error) {
    tl_site *site = resolver->model->site;
    return site ? tl_opening_fetch(opening, site, path, (tl_watch){goes_on, resolver}, error)
                : tl_opening_read(opening, path, error);
}

/* `folder` ends with a slash. */
static tl_status name_shards(tl_model *model, const char *folder, const char *const *names,
                             size_t count, tl_error *error) {
    model->shards = tl_allocate(count, sizeof *model->shards);
    if (!model->shards)
        return tl_fail_memory(error);
    for (; model->shard_count < count; model->shard_count++) {
        char *path = tl_concatenate(folder, names[model->shard_count], "");
        if (!path)
            return tl_fail_memory(error);
        model->shards[model->shard_count] =
            (tl_shard){.path = path, .info = {.path = path, .name = path + strlen(folder)}};
    }
    return TL_OK;
}

static tl_status read_shard(void *context, size_t number, tl_error *error) {
    resolver *resolver = context;
    const char *index_path = resolver->model->index.path;
    tl_shard *shard = &resolver->model->shards[number];
    tl_opening opening;
    tl_status status = open_start(resolver, shard->path, &opening, error);
    if (status == TL_ERROR_NOT_FOUND && index_path)
        tl_error_append(error, "; this shard of %s is missing", tl_show_string(index_path).text);
    if (status != TL_OK)
        return status;
    status = tl_shard_read(shard, (uint32_t)number, &opening, resolver->options, error);
    tl_file_close(&opening.file);
    return status;
}

static tl_status read_shards(resolver *resolver, const char *folder, const char *const *names,
                             size_t count, tl_error *error) {
    tl_status status = name_shards(resolver->model, folder, names, count, error);
    if (status != TL_OK)
        return status;
    /* A server that ignores ranges may also serve one request at a time. */
    const tl_object *index = resolver->model->index.object;
    size_t threads = !index                  ? tl_min(count / SHARDS_PER_THREAD, MOST_THREADS)
                     : index->ignores_ranges ? 1
                                             : MOST_REMOTE_THREADS;
    return tl_run_tasks(read_shard, resolver, count, tl_min(threads, count), error);
}

static tl_status open_index(resolver *resolver, const char *folder, tl_opening *opening,
                            tl_error *error) {
    tl_shard *file = &resolver->model->index;
    char *path = tl_concatenate(opening->file.path, "", "");
    if (!path)
        return tl_fail_memory(error);
    *file = (tl_shard){.path = path, .info = {.path = path, .name = path + strlen(folder)}};
    tl_shard_identify(file, opening, false);
    tl_index index;
    char *text = NULL;
    tl_status status = tl_opening_read_index(opening, &index, &text, error);
    if (status == TL_OK)
        status = read_shards(resolver, folder, index.files, index.file_count, error);
    if (status == TL_OK)
        status = tl_model_list_indexed(resolver->model, &index, path, error);
    tl_index_free(&index);
    free(text);
    return status;
}

static tl_status open_lone_shard(resolver *resolver, const char *folder, const char *name,
                                 tl_opening *opening, tl_error *error) {
    tl_status status = name_shards(resolver->model, folder, &name, 1, error);
    if (status == TL_OK)
        status = tl_shard_read(resolver->model->shards, 0, opening, resolver->options, error);
    return status == TL_OK ? tl_model_list_all(resolver->model, error) : status;
}

/* Any extension will do, so the content tells an index from a safetensors file. */
static tl_status open_file(resolver *resolver, const char *folder, const char *name,
                           tl_error *error) {
    char *path = tl_concatenate(folder, name, "");
    if (!path)
        return tl_fail_memory(error);
    tl_opening opening;
    tl_status status = open_start(resolver, path, &opening, error);
    if (status == TL_OK) {
        status = tl_frame_is_json((tl_text){opening.bytes, opening.size})
                     ? open_index(resolver, folder, &opening, error)
                     : open_lone_shard(resolver, folder, name, &opening, error);
        tl_file_close(&opening.file);
    }
    free(path);
    return status;
}

static tl_status open_together(resolver *resolver, const char *folder, const tl_listing *files,
                               tl_error *error) {
    tl_status status =
        read_shards(resolver, folder, (const char *const *)files->names, files->count, error);
    if (status != TL_OK)
        return status;
    status = tl_model_list_all(resolver->model, error);
    if (status == TL_ERROR_FORMAT) {
        tl_error_append(error, "; name one of");
        tl_error_append_listing(error, files);
    }
    return status;
}

static tl_status open_folder(resolver *resolver, const char *folder, tl_error *error) {
    tl_listing files;
    tl_status status = tl_folder_choose(resolver->model->path, &files, error);
    if (status == TL_OK)
        status = files.count == 1 ? open_file(resolver, folder, files.names[0], error)
                                  : open_together(resolver, folder, &files, error);
    tl_listing_free(&files);
    return status;
}

/* Links stay unresolved: in the Hugging Face cache, an index's shards lie beside its link. */
static tl_status open_path(resolver *resolver, tl_error *error) {
    const char *path = resolver->model->path;
    struct statx found;
    int result = tl_sys_stat(AT_FDCWD, path, 0, &found);
    if (result < 0)
        return tl_fail_system(error, -result, path, "open");
    const char *name = strrchr(path, '/') + 1;
    char *folder = tl_concatenate(path, *name ? "/" : "", "");
    if (!folder)
        return tl_fail_memory(error);
    if (!S_ISDIR(found.stx_mode))
        folder[name - path] = '\0';
    tl_status status = S_ISDIR(found.stx_mode) ? open_folder(resolver, folder, error)
                                               : open_file(resolver, folder, name, error);
    free(folder);
    return status;
}

/* S3 answers 403 for a missing key, unless the caller may list the bucket. */
static bool found_nothing(const resolver *resolver, const tl_error *failure) {
    return !resolver->model->shards && !resolver->model->index.path &&
           (failure->status == TL_ERROR_NOT_FOUND || failure->system_code == EACCES);
}

/* HTTP cannot list a folder, so only the usual names are tried. */
static tl_status probe_folder(resolver *resolver, const char *folder, tl_error *error) {
    tl_error first;
    if (open_file(resolver, folder, TL_SINGLE_NAME, &first) == TL_OK)
        return TL_OK;
    if (!found_nothing(resolver, &first))
        return tl_fail_as(error, &first);
    tl_status status = open_file(resolver, folder, TL_USUAL_INDEX, error);
    if (status == TL_OK || !found_nothing(resolver, error))
        return status;
    tl_fail_as(error, &first);
    if (first.status == TL_ERROR_NOT_FOUND)
        tl_error_append(error, "; nor is there a " TL_USUAL_INDEX
                               ", so give the URL of the file or the index itself");
    return first.status;
}

static void forget_files(tl_model *model) {
    for (size_t i = 0; i < model->shard_count; i++)
        tl_shard_free(&model->shards[i]);
    free(model->shards);
    tl_shard_free(&model->index);
    model->shards = NULL;
    model->shard_count = 0;
    model->index = (tl_shard){0};
}

/* For the name of a folder, a server may send an error, an empty file or a page. */
static tl_status open_file_or_folder(resolver *resolver, const tl_site *site, tl_error *error) {
    tl_error as_file;
    tl_status status = open_file(resolver, site->folder, site->leaf, &as_file);
    bool was_absent = status != TL_OK && found_nothing(resolver, &as_file);
    if (status == TL_OK || tl_has_suffix(site->leaf, TL_SUFFIX) ||
        tl_has_suffix(site->leaf, ".json") || resolver->model->tensors ||
        (!was_absent && status != TL_ERROR_FORMAT))
        return status == TL_OK ? TL_OK : tl_fail_as(error, &as_file);
    forget_files(resolver->model);
    char *folder = tl_concatenate(site->folder, site->leaf, "/");
    status = folder ? probe_folder(resolver, folder, error) : tl_fail_memory(error);
    free(folder);
    bool was_file = !was_absent && status != TL_OK && found_nothing(resolver, error);
    return was_file ? tl_fail_as(error, &as_file) : status;
}

static tl_status open_url(resolver *resolver, const char *url, tl_error *error) {
    tl_model *model = resolver->model;
    tl_status status = tl_site_open(url, &model->site, error);
    if (status != TL_OK)
        return status;
    model->path = tl_concatenate(model->site->path, "", "");
    if (!model->path)
        return tl_fail_memory(error);
    tl_error cause;
    status = model->site->leaf[0] ? open_file_or_folder(resolver, model->site, &cause)
                                  : probe_folder(resolver, model->site->folder, &cause);
    return status == TL_OK ? TL_OK : tl_fail_as(error, &cause);
}

/* Shards are opened again for each load, and the program may have changed folders by then. */
static tl_status make_absolute(const char *path, char **absolute, tl_error *error) {
    tl_path resolved;
    tl_status status = tl_path_absolute(path, &resolved, error);
    if (status != TL_OK)
        return status;
    *absolute = tl_concatenate(resolved.text, "", "");
    return *absolute ? TL_OK : tl_fail_memory(error);
}

tl_status tl_model_open(const char *path, const tl_model_options *given, tl_model **result,
                        tl_error *error) {
    if (result)
        *result = NULL;
    if (!result || !path)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_model_open needs a path and an output");
    if (path[0] == '\0')
        return TL_FAIL(error, TL_ERROR_NOT_FOUND, "the model's path is empty");
    tl_model_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_model_options", error);
    if (status != TL_OK)
        return status;
    tl_model *model = tl_allocate(1, sizeof *model);
    if (!model)
        return tl_fail_memory(error);
    *model = (tl_model){.references = 1, .users = 1};
    resolver resolver = {.model = model, .options = &options, .caller = pthread_self()};
    if (tl_is_url(path))
        status = open_url(&resolver, path, error);
    else if ((status = make_absolute(path, &model->path, error)) == TL_OK)
        status = open_path(&resolver, error);
    if (status == TL_OK)
        *result = model;
    else
        tl_model_close(model);
    return status;
}

tl_status tl_model_open_files(const char *folder, const char *const *names, size_t count,
                              tl_model **result, tl_error *error) {
    tl_model *model = tl_allocate(1, sizeof *model);
    if (!model)
        return tl_fail_memory(error);
    *model = (tl_model){.references = 1, .users = 1, .path = tl_concatenate(folder, "/", "")};
    resolver resolver = {.model = model, .options = &(tl_model_options){0}};
    tl_status status = model->path ? read_shards(&resolver, model->path, names, count, error)
                                   : tl_fail_memory(error);
    if (status == TL_OK)
        status = tl_model_list_all(model, error);
    if (status == TL_OK)
        *result = model;
    else
        tl_model_close(model);
    return status;
}
