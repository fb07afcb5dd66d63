/* From a path to a model's shards: a file is one, an index names them, a folder holds either. */
#include "base/crew.h"
#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/path.h"
#include "base/system.h"
#include "format/frame.h"
#include "load/folder.h"
#include "load/model.h"

/* Headers are read in parallel, because on a cold disk or a network each one is mostly waiting. */
enum {
    SHARDS_PER_THREAD = 4,
    MOST_THREADS = 8
};

typedef struct resolver {
    tl_model *model;
    const tl_model_options *options;
    const char *index_path; /* Of the index that named the shards, if one did. */
} resolver;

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
    const resolver *resolver = context;
    tl_shard *shard = &resolver->model->shards[number];
    tl_opening opening;
    tl_status status = tl_opening_read(&opening, shard->path, error);
    if (status == TL_ERROR_NOT_FOUND && resolver->index_path)
        tl_error_append(error, "; this shard of %s is missing",
                        tl_show_string(resolver->index_path).text);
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
    return tl_run_tasks(read_shard, resolver, count,
                        tl_min(count / SHARDS_PER_THREAD, MOST_THREADS), error);
}

static tl_status open_index(resolver *resolver, const char *folder, const tl_opening *opening,
                            tl_error *error) {
    const char *path = opening->file.path;
    resolver->index_path = path;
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
    tl_status status = tl_opening_read(&opening, path, error);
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
    status = make_absolute(path, &model->path, error);
    if (status == TL_OK)
        status = open_path(&(resolver){.model = model, .options = &options}, error);
    if (status == TL_OK)
        *result = model;
    else
        tl_model_close(model);
    return status;
}
