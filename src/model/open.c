/* Opening a model, and starting again when a save replaces it meanwhile. */
#include "base/error.h"
#include "base/heap.h"
#include "base/url.h"
#include "format/filename.h"
#include "model/components.h"
#include "model/finish.h"
#include "model/resolve.h"
#include "os/path.h"
#include "source/file/file.h"
#include "source/url.h"

enum {
    /* Two saves in a row can take a file away and bring it back between two listings. */
    MOST_DOUBTS = 3,
};

static bool may_name_repository(const char *path) {
    const char *slash = path + strspn(path, TL_BUCKET_CHARACTERS);
    return slash > path && path[0] != '.' && slash[0] == '/' && slash[1] != '\0' &&
           slash[1 + strspn(slash + 1, TL_BUCKET_CHARACTERS)] == '\0' && !tl_is_weights_name(path);
}

/* Links stay unresolved: in the Hugging Face cache, an index's shards lie beside its link. The path
 * is made absolute, since shards are opened again for each load. */
static tl_status resolve_path(tl_resolver *resolver, const char *given, tl_error *error) {
    tl_path absolute;
    tl_status status = tl_path_absolute(given, &absolute, error);
    if (status != TL_OK)
        return status;
    const char *path = resolver->model->path = tl_concatenate(absolute.text, "", "");
    struct statx found;
    int result = path ? tl_sys_stat(AT_FDCWD, path, 0, &found) : -ENOMEM;
    if (result < 0) {
        tl_error_set_system(error, -result, absolute.text, "open");
        if (result == -ENOENT && may_name_repository(given))
            tl_error_append(error, "; for a model on the Hub, write hf://%s",
                            tl_show_string(given).text);
        return tl_status_of_errno(-result);
    }
    bool is_folder = S_ISDIR(found.stx_mode);
    status = tl_resolver_set_folder(resolver, is_folder ? path : tl_path_folder(path).text, "",
                                    is_folder, error);
    if (status != TL_OK)
        return status;
    return is_folder
               ? tl_resolve_folder(resolver, resolver->model->folder, error)
               : tl_resolve_file(resolver, resolver->model->folder, tl_path_name(path), error);
}

typedef struct source_kind {
    bool (*recognises)(const char *path); /* NULL for the last, which takes any. */
    const tl_source_ops *ops;
    /* Sets the model's path, and has its files opened. */
    tl_status (*resolve)(tl_resolver *resolver, const char *path, tl_error *error);
    unsigned attempts; /* While saves keep replacing the model. */
} source_kind;

static const source_kind source_kinds[] = {
    {tl_is_url, &tl_url_source_ops, tl_resolve_url, 8},
    {NULL, &tl_file_source_ops, resolve_path, 32},
};

static const source_kind *kind_of(const char *path) {
    const source_kind *kind = source_kinds;
    while (kind->recognises && !kind->recognises(path))
        kind++;
    return kind;
}

bool tl_model_is_local(const tl_model *model) {
    return model->kind == &tl_file_source_ops;
}

/* Each one ends with a NUL. */
static void keep_warning(void *warnings, const char *message) {
    tl_build(warnings, (tl_text){message, strlen(message) + 1});
}

/* A key is meant for the model's own tensors. */
static tl_status finish(const tl_resolver *resolver, bool is_row_major, tl_error *error) {
    tl_model *model = resolver->model;
    tl_status status =
        tl_model_finish(model, resolver->options.key, is_row_major, resolver->warner, error);
    for (size_t i = 0; status == TL_OK && i < model->component_count; i++)
        status =
            tl_model_finish(model->components[i], (tl_text){0}, false, resolver->warner, error);
    return status;
}

static tl_status attempt(tl_resolver *resolver, const char *path, const tl_model_options *options,
                         tl_error *error) {
    const tl_builder *warnings = &resolver->warnings;
    resolver->warner = (tl_warner){keep_warning, &resolver->warnings};
    resolver->model = tl_model_create(kind_of(path)->ops);
    if (!resolver->model)
        return tl_fail_memory(error);
    tl_status status = kind_of(path)->resolve(resolver, path, error);
    if (options->components && resolver->model->is_folder)
        status = tl_resolve_components(resolver, status, error);
    if (status == TL_OK)
        status = finish(resolver, options->delta_count > 0, error);
    if (status == TL_OK && warnings->has_failed)
        status = tl_fail_memory(error);
    for (size_t at = 0; status == TL_OK && at < warnings->size;
         at += strlen(warnings->data + at) + 1)
        tl_warn(TL_WARNER_OF(options), "%s", warnings->data + at);
    free(warnings->data);
    tl_file_list_free(&resolver->listing);
    if (status != TL_OK)
        tl_model_close(resolver->model);
    return status;
}

tl_status tl_model_open_stored(const char *path, const tl_model_options *options, tl_model **result,
                               tl_error *error) {
    if (path[0] == '\0')
        return TL_FAIL(error, TL_ERROR_NOT_FOUND, "the model's path is empty");
    tl_canceller canceller = tl_canceller_of(options->progress, options->progress_context, 0, 0);
    tl_error failure;
    unsigned attempts_left = kind_of(path)->attempts;
    for (unsigned doubts = 0; tl_should_continue(&canceller);) {
        tl_resolver resolver = {
            .options = {options->lenient, options->hold_files,
                        .safetensors_only = options->safetensors_only,
                        .key = tl_text_of(options->key ? options->key : "")},
            .canceller = &canceller,
            .endpoint_options = {options->credentials,
                                 options->credentials_context,
                                 {options->on_wait, options->wait_context}},
            .variant = options->variant && options->variant[0] ? options->variant : NULL};
        tl_status status = attempt(&resolver, path, options, &failure);
        if (status == TL_OK) {
            *result = resolver.model;
            return TL_OK;
        }
        doubts = resolver.may_have_raced ? doubts + 1 : 0;
        if (status == TL_ERROR_CHANGED ? --attempts_left == 0 : doubts % MOST_DOUBTS == 0)
            return tl_fail_as(error, &failure);
    }
    return TL_FAIL(error, TL_ERROR_CANCELLED, "%s: opening the model was cancelled",
                   tl_show_location(path).text);
}

tl_status tl_model_open_metadata(const char *path, tl_model **result, tl_error *error) {
    tl_resolver resolver = {.options = {.metadata_only = true, .safetensors_only = true},
                            .canceller = &(tl_canceller){0}};
    tl_status status = attempt(&resolver, path, &(tl_model_options){0}, error);
    *result = status == TL_OK ? resolver.model : NULL;
    return status;
}

tl_status tl_model_open_files(tl_endpoint *endpoint, const char *folder, const char *const *names,
                              size_t count, tl_model **result, tl_error *error) {
    tl_model *model = tl_model_create(kind_of(folder)->ops);
    if (!model)
        return tl_fail_memory(error);
    model->endpoint = tl_endpoint_retain(endpoint);
    model->path = tl_concatenate(folder, tl_missing_slash(folder), "");
    tl_resolver resolver = {.model = model, .options.safetensors_only = true};
    tl_status status = model->path ? tl_resolve_shards(&resolver, model->path, names, count, error)
                                   : tl_fail_memory(error);
    if (status == TL_OK)
        *result = model;
    else
        tl_model_close(model);
    return status;
}
