/* Opening the model in a folder, which a save may be changing. */
#include "base/error.h"
#include "base/heap.h"
#include "model/folder.h"
#include "model/resolve.h"

static tl_status open_loose_shards(tl_resolver *resolver, const char *folder,
                                   const tl_listing *files, tl_error *error) {
    tl_listing shards;
    tl_status status =
        tl_folder_choose_shards(resolver->model->path, files, &shards, resolver->warner, error);
    if (status == TL_OK && shards.count == 1)
        status = tl_resolve_file(resolver, folder, shards.names[0], error);
    else if (status == TL_OK)
        status = tl_resolve_shards(resolver, folder, (const char *const *)shards.names,
                                   shards.count, error);
    if (status == TL_ERROR_FORMAT && resolver->model->tensors) {
        tl_error_append(error, "; name one of");
        tl_error_append_listing(error, &shards);
    }
    tl_listing_free(&shards);
    return status;
}

static bool list_shards(const tl_model *model, const char *index, tl_listing *names) {
    bool works = !index || tl_listing_adopt(names, tl_concatenate(index, "", ""));
    for (size_t i = 0; works && i < model->shard_count; i++) {
        tl_text name = tl_text_of(model->shards[i].info.name);
        tl_take_word(&name, "./");
        works = tl_listing_adopt(names, tl_concatenate(name.data, "", ""));
    }
    tl_listing_sort(names);
    return works;
}

static tl_status take_weights(const tl_file_list *list, tl_listing *files, tl_error *error) {
    for (const tl_listed_file *file = list->files; file < list->files + list->count; file++) {
        if (!file->is_folder && tl_filename_parse(file->name).role != TL_FILE_OTHER &&
            !tl_listing_adopt(files, tl_concatenate(file->name, "", "")))
            return tl_fail_memory(error);
    }
    return TL_OK;
}

/* Lists the shards and the indexes. Free them after a failure too. */
static tl_status scan(const tl_resolver *resolver, bool is_again, tl_listing *files,
                      tl_error *error) {
    const tl_model *model = resolver->model;
    *files = (tl_listing){0};
    tl_file_list fresh = {0};
    tl_status status = TL_OK;
    if (!resolver->is_listed)
        status = tl_folder_scan(model->path, files, error);
    else if (!is_again || model->endpoint->hub_entry.commit[0])
        status = take_weights(&resolver->listing, files, error);
    else if ((status = tl_lookup_list(tl_resolver_lookup(resolver), model->folder, TL_EFFORT_QUICK,
                                      &fresh, error)) == TL_OK)
        status = take_weights(&fresh, files, error);
    tl_file_list_free(&fresh);
    if (resolver->variant)
        tl_folder_keep_variant(files, tl_text_of(resolver->variant));
    return status;
}

static bool has_changed(const tl_resolver *resolver, const tl_listing *before) {
    tl_listing after;
    tl_status status = scan(resolver, true, &after, NULL);
    bool has_changed =
        status == TL_ERROR_CHANGED || (status == TL_OK && !tl_listing_equal(before, &after));
    tl_listing_free(&after);
    return has_changed;
}

/* A listing may have caught the files of a save that has finished since. */
static void warn_of_rivals(const tl_resolver *resolver, const tl_listing *files, const char *chosen,
                           const tl_listing *used) {
    const char *folder = resolver->model->path;
    tl_listing rivals = tl_folder_list_rivals(files, chosen, used);
    if (rivals.count > 0 && !has_changed(resolver, files))
        tl_warn_of_files(resolver->warner, folder, chosen,
                         " decides what the model is, which passes over", &rivals);
    tl_listing_free(&rivals);
}

static bool are_rank_shards(const tl_listing *files) {
    bool are_all = files->count > 0;
    for (size_t i = 0; are_all && i < files->count; i++)
        are_all = tl_is_rank_shard(files->names[i]);
    return are_all;
}

static tl_status open_listed(tl_resolver *resolver, const char *folder, const tl_listing *files,
                             tl_error *error) {
    const tl_model *model = resolver->model;
    const char *index = tl_folder_index(files);
    bool has_single = tl_listing_find(files, TL_SINGLE_NAME);
    if (resolver->variant && files->count == 0)
        return TL_FAIL(error, TL_ERROR_NOT_FOUND,
                       "%s: the folder has no weights of the variant \"%s\"",
                       tl_show_string(model->path).text, tl_show_string(resolver->variant).text);
    /* Where a server cannot list, this one is read, and listing must not make that an error. */
    if (!index && resolver->is_listed && tl_listing_find(files, TL_USUAL_INDEX))
        index = TL_USUAL_INDEX;
    if (!resolver->options.safetensors_only && are_rank_shards(files))
        return tl_resolve_rank_shards(resolver, folder, files, error);
    if (!has_single && !index) {
        tl_status status = open_loose_shards(resolver, folder, files, error);
        return files->count == 0 ? tl_resolve_pytorch_folder(resolver, folder, status, error)
                                 : status;
    }
    bool hides_index = false;
    tl_status status =
        tl_resolve_file(resolver, folder, has_single ? TL_SINGLE_NAME : index, error);
    if (status == TL_OK && has_single && index)
        status = tl_resolve_beside_single(resolver, folder, index, &hides_index, error);
    const char *chosen = model->index.path && index ? index : TL_SINGLE_NAME;
    tl_listing used = {0};
    if (!list_shards(model, hides_index ? NULL : index, &used))
        status = tl_fail_memory(error);
    else if (status == TL_OK)
        warn_of_rivals(resolver, files, chosen, &used);
    else if (model->index.path && (status == TL_ERROR_NOT_FOUND || status == TL_ERROR_FORMAT))
        tl_folder_explain_stale(files, chosen, &used, error);
    tl_listing_free(&used);
    return status;
}

/* An index has been checked itself, and a lone model.safetensors is always whole. Any other outcome
 * holds only if the folder still has the same files. */
tl_status tl_resolve_folder(tl_resolver *resolver, const char *folder, tl_error *error) {
    const tl_model *model = resolver->model;
    tl_listing before;
    tl_status status = scan(resolver, false, &before, error);
    bool was_listed = status == TL_OK;
    if (was_listed)
        status = open_listed(resolver, folder, &before, error);
    bool is_certain = status == TL_OK &&
                      (model->index.path || (resolver->is_listed && model->shard_count == 1) ||
                       (tl_listing_find(&before, TL_SINGLE_NAME) && !tl_folder_index(&before)));
    if (was_listed && !is_certain && status != TL_ERROR_CANCELLED && has_changed(resolver, &before))
        status =
            TL_FAIL(error, TL_ERROR_CHANGED, "%s: the folder changed while it was being opened",
                    tl_show_string(model->path).text);
    resolver->may_have_raced =
        status == TL_ERROR_NOT_FOUND && !model->index.path && !model->endpoint;
    tl_listing_free(&before);
    return status;
}
