#include "load/resolve.h"

#include "base/crew.h"
#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/path.h"
#include "base/system.h"
#include "base/url.h"
#include "format/frame.h"
#include "load/folder.h"

/* Headers are read in parallel, because on a cold disk or a network each one is mostly waiting. */
enum {
    SHARDS_PER_THREAD = 4,
    MOST_THREADS = 8,
    MOST_REMOTE_THREADS = 16,
};

static bool goes_on(void *context) {
    tl_resolver *resolver = context;
    const tl_model_options *options = resolver->options;
    if (!resolver->is_cancelled && options->progress &&
        pthread_equal(pthread_self(), resolver->caller))
        resolver->is_cancelled = !options->progress(options->progress_context, 0, 0);
    return !resolver->is_cancelled;
}

static tl_status open_start(tl_resolver *resolver, const char *path, tl_opening *opening,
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
    tl_resolver *resolver = context;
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

static tl_status read_shards(tl_resolver *resolver, const char *folder, const char *const *names,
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

static tl_status open_index(tl_resolver *resolver, const char *folder, tl_opening *opening,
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

static tl_status open_lone_shard(tl_resolver *resolver, const char *folder, const char *name,
                                 tl_opening *opening, tl_error *error) {
    tl_status status = name_shards(resolver->model, folder, &name, 1, error);
    if (status == TL_OK)
        status = tl_shard_read(resolver->model->shards, 0, opening, resolver->options, error);
    return status == TL_OK ? tl_model_list_all(resolver->model, error) : status;
}

/* Any extension will do, so the content tells an index from a safetensors file. */
tl_status tl_resolve_file(tl_resolver *resolver, const char *folder, const char *name,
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

static tl_status open_together(tl_resolver *resolver, const char *folder, const tl_listing *files,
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

static tl_status open_folder(tl_resolver *resolver, const char *folder, tl_error *error) {
    tl_listing files;
    tl_status status = tl_folder_choose(resolver->model->path, &files, error);
    if (status == TL_OK)
        status = files.count == 1 ? tl_resolve_file(resolver, folder, files.names[0], error)
                                  : open_together(resolver, folder, &files, error);
    tl_listing_free(&files);
    return status;
}

/* Links stay unresolved: in the Hugging Face cache, an index's shards lie beside its link. */
static tl_status open_path(tl_resolver *resolver, tl_error *error) {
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
                                               : tl_resolve_file(resolver, folder, name, error);
    free(folder);
    return status;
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
    tl_resolver resolver = {.model = model, .options = &options, .caller = pthread_self()};
    if (tl_is_url(path))
        status = tl_resolve_url(&resolver, path, error);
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
    tl_resolver resolver = {.model = model, .options = &(tl_model_options){0}};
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
