#include "tools/pull/checkpoint.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "model/folder.h"
#include "model/lookup.h"
#include "save/commit/overwrite.h"
#include "tools/pull/reuse.h"

/* Names come from the server, so one that could be anything else in the folder is not taken. */
static bool is_safe_name(const char *name, const char *suffix) {
    return tl_is_plain_name(tl_text_of(name)) && tl_has_suffix(name, suffix) &&
           tl_is_utf8(tl_text_of(name));
}

static void name_single(tl_pulled_checkpoint *checkpoint, const char *name) {
    char *single = checkpoint->single;
    const char *suffix = tl_model_is_pytorch(checkpoint->model) ? "" : TL_SUFFIX;
    snprintf(single, sizeof checkpoint->single, "%s%s", name,
             tl_has_suffix(name, suffix) ? "" : suffix);
    if (!is_safe_name(single, suffix) || strcmp(single, TL_SINGLE_NAME) == 0)
        single[0] = '\0';
}

/* A variant that was chosen in a folder stays one. An index that was named becomes the folder's. */
static void name_index(tl_pulled_checkpoint *checkpoint) {
    const tl_model *model = checkpoint->model;
    tl_filename head = tl_filename_parse(tl_model_head(model)->info.name);
    const char *stem = tl_library_stem(head.stem);
    tl_text variant = model->is_folder && is_safe_name(head.text, "") ? head.variant : (tl_text){0};
    char *name = checkpoint->index_name;
    if (model->index.path && is_safe_name(head.text, variant.size > 0 ? ".json" : TL_INDEX_SUFFIX))
        tl_copy_text(name, sizeof checkpoint->index_name, tl_text_of(head.text));
    else
        snprintf(name, sizeof checkpoint->index_name, "%s" TL_SUFFIX ".index%s%.*s.json",
                 stem && model->is_folder ? stem : TL_USUAL_STEM, variant.size > 0 ? "." : "",
                 (int)variant.size, variant.size > 0 ? variant.data : "");
    checkpoint->files.index_name = name;
    checkpoint->files.variant = variant;
}

static void name_files(tl_pulled_checkpoint *checkpoint) {
    const tl_model *model = checkpoint->model;
    const char *first = model->shards->info.name;
    if (model->shard_count == 1 &&
        (!model->index.path ||
         (strcmp(first, TL_SINGLE_NAME) == 0 &&
          model->tensor_count == tl_header_tensor_count(model->shards->header)))) {
        name_single(checkpoint, first);
        checkpoint->names[0] = checkpoint->single[0] ? checkpoint->single : TL_SINGLE_NAME;
        return;
    }
    name_index(checkpoint);
    checkpoint->files.names = checkpoint->names;
    for (size_t i = 0; i < model->shard_count; i++) {
        checkpoint->names[i] = model->shards[i].info.name;
        if (!is_safe_name(checkpoint->names[i], TL_SUFFIX) ||
            strcmp(checkpoint->names[i], TL_SINGLE_NAME) == 0)
            checkpoint->files.names = NULL;
    }
}

static tl_replacement replacement(tl_pulled_checkpoint *checkpoint) {
    return (tl_replacement){&checkpoint->manifest, .pulled = &checkpoint->files};
}

static tl_status prepare(tl_pulled_checkpoint *checkpoint, tl_error *error) {
    tl_target *target = &checkpoint->target;
    tl_status status = tl_manifest_describe(&checkpoint->manifest, checkpoint->model, error);
    if (status != TL_OK)
        return status;
    if (!checkpoint->single[0])
        return tl_commit_prepare(target, replacement(checkpoint), error);
    tl_path path = tl_path_join(target->folder.text, checkpoint->single);
    status = tl_target_keep_access_of(target, path.text, error);
    return status == TL_OK ? tl_check_not_shard(path.text, checkpoint->model, 0, error) : status;
}

/* Returns whether the file had the shard's own name. */
static bool reuse_or_resume(tl_pulled_checkpoint *checkpoint, size_t number,
                            const tl_old_shards *old, tl_downloader *downloader) {
    tl_pulled_shard *shard = &checkpoint->shards[number];
    tl_download *download = &shard->download;
    const char *name =
        tl_old_shards_find(old, download, checkpoint->names[number], &downloader->canceller);
    if (!name) {
        tl_download_resume(download, &downloader->canceller);
        downloader->done += download->kept;
        return false;
    }
    tl_path path = tl_path_join(old->folder, name);
    tl_file_head head;
    tl_remove_partial(download->path);
    shard->is_there = tl_sys_link(path.text, download->path) == 0;
    if (shard->is_there)
        downloader->done += download->source->size;
    else if (tl_lookup_open((tl_lookup){0}, path.text, &head, NULL) == TL_OK)
        tl_source_close(download->source = shard->old_file = head.source, false);
    bool has_own_name = strcmp(name, checkpoint->names[number]) == 0;
    if (has_own_name && checkpoint->files.names)
        tl_listing_adopt(&checkpoint->files.copies, tl_concatenate(name, "", ""));
    return has_own_name;
}

/* For a folder that has the shards under their own names. */
static bool is_checkpoint_of(const tl_pulled_checkpoint *checkpoint, const tl_old_shards *old) {
    const tl_pulled_files *files = &checkpoint->files;
    if (!files->index_name)
        return checkpoint->single[0] || !tl_folder_index(&old->files);
    return (files->variant.size > 0 || !tl_listing_find(&old->files, TL_SINGLE_NAME)) &&
           checkpoint->index &&
           tl_file_has_bytes(tl_path_join(old->folder, files->index_name).text, files->index.data,
                             files->index.size);
}

static tl_status add_shards(tl_pulled_checkpoint *checkpoint, tl_downloader *downloader,
                            tl_error *error) {
    const tl_model *model = checkpoint->model;
    tl_version_finder finder = {model->endpoint, .canceller = &downloader->canceller};
    tl_old_shards old;
    bool have_their_names = true;
    uint64_t done = downloader->done;
    tl_status status = tl_old_shards_list(&old, checkpoint->target.folder.text, error);
    for (size_t i = 0; status == TL_OK && i < model->shard_count; i++) {
        const tl_shard *shard = &model->shards[i];
        tl_download *download = &checkpoint->shards[i].download;
        download->source = shard->source;
        done += shard->info.size;
        status = tl_find_version(&finder, shard->source, shard->header, &download->version, error);
        if (status == TL_OK)
            status = tl_partials_add(&checkpoint->partials, shard->info.name, download, error);
        if (status == TL_OK)
            have_their_names &= reuse_or_resume(checkpoint, i, &old, downloader);
    }
    checkpoint->is_in_place =
        status == TL_OK && have_their_names && is_checkpoint_of(checkpoint, &old);
    if (checkpoint->is_in_place)
        downloader->done = done;
    tl_old_shards_free(&old);
    tl_version_finder_free(&finder);
    return status;
}

tl_status tl_pulled_checkpoint_open(tl_pulled_checkpoint *checkpoint, const tl_model *model,
                                    const char *folder, tl_warner warner, tl_downloader *downloader,
                                    tl_error *error) {
    *checkpoint = (tl_pulled_checkpoint){
        model, tl_allocate_zeroed(model->shard_count, sizeof(tl_pulled_shard)),
        .target.scratch = TL_NO_SCRATCH, .partials = TL_NO_PARTIALS,
        .names = tl_allocate(model->shard_count, sizeof(char *))};
    if (!checkpoint->shards || !checkpoint->names)
        return tl_fail_memory(error);
    name_files(checkpoint);
    tl_save_options options = {.progress = downloader->canceller.progress,
                               .progress_context = downloader,
                               .on_warning = warner.callback,
                               .warning_context = warner.context};
    tl_status status =
        tl_target_open(&checkpoint->target, folder, TL_TARGET_FOLDER, &options, 0, error);
    if (status == TL_OK)
        status = tl_partials_open(&checkpoint->partials, checkpoint->target.folder.text, error);
    if (status == TL_OK && model->index.path && checkpoint->files.index_name) {
        status = tl_model_read_index(model, &checkpoint->index, &downloader->canceller, error);
        checkpoint->files.index = (tl_text){checkpoint->index, model->index.info.size};
    }
    if (status == TL_OK)
        status = add_shards(checkpoint, downloader, error);
    return status == TL_OK ? prepare(checkpoint, error) : status;
}

/* A link lets the download outlive a commit that fails. `*are_linked` says whether each has one. */
static tl_status link_into_scratch(tl_pulled_checkpoint *checkpoint, bool *are_linked,
                                   tl_error *error) {
    for (size_t i = 0; i < checkpoint->model->shard_count; i++) {
        tl_pulled_shard *shard = &checkpoint->shards[i];
        const char *path = shard->download.path;
        tl_path linked = tl_scratch_file(&checkpoint->target.scratch, checkpoint->files.first + i);
        bool is_linked = tl_sys_link(path, linked.text) == 0;
        *are_linked &= is_linked;
        int result = is_linked ? 0 : tl_sys_rename(path, linked.text);
        if (result == 0)
            result = tl_identify(linked.text, &shard->identity);
        if (result < 0)
            return tl_fail_system(error, -result, path, "move the file");
        /* A pull on another machine may have taken this one for dead, and started over. */
        if (shard->identity.size != checkpoint->model->shards[i].info.size)
            return TL_FAIL(error, TL_ERROR_IO, "%s: another pull has changed the download",
                           tl_show_string(path).text);
    }
    return TL_OK;
}

/* Shards whose names the old checkpoint has go in under other ones. That removes the old files, and
 * a second commit then gives the new ones their own names. */
static tl_status commit(tl_pulled_checkpoint *checkpoint, tl_error *error) {
    tl_target *target = &checkpoint->target;
    tl_pulled_files *files = &checkpoint->files;
    bool are_linked = true;
    tl_status status = link_into_scratch(checkpoint, &are_linked, error);
    for (size_t i = 0; status == TL_OK && i < checkpoint->model->shard_count; i++)
        status = tl_target_apply_access(target, i, error);
    if (status != TL_OK)
        return status;
    if (checkpoint->single[0])
        return tl_target_replace(target, 0, checkpoint->single, error);
    status = tl_commit(target, replacement(checkpoint), error);
    if (status != TL_OK || !files->names || files->kept_names || !are_linked)
        return status;
    files->first = checkpoint->model->shard_count;
    tl_sys_unlink(tl_scratch_file(&target->scratch, TL_SCRATCH_PREVIOUS).text);
    /* The model is in place, whatever becomes of this. */
    target->progress = NULL;
    if (link_into_scratch(checkpoint, &are_linked, NULL) == TL_OK)
        tl_commit(target, replacement(checkpoint), NULL);
    return TL_OK;
}

static void mark_shards(const tl_pulled_checkpoint *checkpoint) {
    const tl_pulled_files *files = &checkpoint->files;
    for (size_t i = 0;
         (!files->index_name || files->kept_names) && i < checkpoint->model->shard_count; i++) {
        const tl_pulled_shard *shard = &checkpoint->shards[i];
        if (shard->download.version.is_known)
            tl_write_mark(tl_path_join(checkpoint->target.folder.text, checkpoint->names[i]).text,
                          shard->download.version.id, &shard->identity);
    }
}

tl_status tl_pulled_checkpoint_commit(tl_pulled_checkpoint *checkpoint, tl_error *error) {
    tl_status status = checkpoint->is_in_place ? TL_OK : commit(checkpoint, error);
    if (status != TL_OK)
        return status;
    if (!checkpoint->is_in_place)
        mark_shards(checkpoint);
    /* A new checkpoint makes any earlier download pointless. A lone file may be one of many. */
    if (checkpoint->single[0])
        tl_remove_partial(checkpoint->shards->download.path);
    else
        tl_partials_discard(&checkpoint->partials);
    return TL_OK;
}

void tl_pulled_checkpoint_close(tl_pulled_checkpoint *checkpoint) {
    for (size_t i = 0; checkpoint->shards && i < checkpoint->model->shard_count; i++) {
        tl_pulled_shard *shard = &checkpoint->shards[i];
        if (shard->is_there)
            tl_remove_partial(shard->download.path);
        tl_download_free(&shard->download);
        tl_source_free(shard->old_file);
    }
    tl_partials_close(&checkpoint->partials);
    tl_target_close(&checkpoint->target);
    tl_manifest_free(&checkpoint->manifest);
    tl_listing_free(&checkpoint->files.copies);
    free(checkpoint->index);
    free(checkpoint->names);
    free(checkpoint->shards);
}
