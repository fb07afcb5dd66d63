/* A save whose files others write: its scratch folder, and its commit. */
#include <tensorlift/draft.h>

#include <unistd.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "model/model.h"
#include "save/commit/commit.h"
#include "save/commit/overwrite.h"

#define MOST_SHARDS 99999 /* Their names have five digits. */

struct tl_draft {
    tl_target target;
    pid_t process;
    bool is_folder;
    size_t count;
    char *paths[];
};

static tl_status prepare(tl_draft *draft, const char *path, const tl_save_options *options,
                         size_t count, tl_error *error) {
    tl_target *target = &draft->target;
    tl_status status = tl_target_open(
        target, path, draft->is_folder ? TL_TARGET_FOLDER : TL_TARGET_FILE, options, 0, error);
    if (status == TL_OK && !draft->is_folder)
        status = tl_check_not_index(target, error);
    if (status == TL_OK && draft->is_folder)
        status = tl_commit_prepare(target, &(tl_manifest){.shard_count = count}, (tl_provenance){0},
                                   error);
    for (; status == TL_OK && draft->count < count; draft->count++) {
        tl_path file = tl_scratch_file(&target->scratch, draft->count);
        if (!(draft->paths[draft->count] = tl_concatenate(file.text, "", "")))
            return tl_fail_memory(error);
    }
    return status;
}

tl_status tl_draft_open(const char *path, size_t count, const tl_save_options *given,
                        tl_draft **result, tl_error *error) {
    if (result)
        *result = NULL;
    tl_save_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_save_options", error);
    if (status != TL_OK)
        return status;
    if (!result || count == 0 || count > (options.max_shard_size ? MOST_SHARDS : 1))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "a draft needs an output, and one shard for a file or up to %d for a folder",
                       MOST_SHARDS);
    tl_draft *draft = tl_allocate_zeroed(sizeof *draft + count * sizeof(char *), 1);
    if (!draft)
        return tl_fail_memory(error);
    draft->process = getpid();
    draft->is_folder = options.max_shard_size > 0;
    status = prepare(draft, path, &options, count, error);
    if (status == TL_OK)
        *result = draft;
    else
        tl_draft_discard(draft);
    return status;
}

const char *tl_draft_path(const tl_draft *draft, size_t shard) {
    return shard < draft->count ? draft->paths[shard] : NULL;
}

static tl_status open_shards(const tl_draft *draft, tl_model **model, tl_error *error) {
    const char **names = tl_allocate(draft->count, sizeof *names);
    if (!names)
        return tl_fail_memory(error);
    for (size_t i = 0; i < draft->count; i++)
        names[i] = tl_path_name(draft->paths[i]);
    tl_status status = tl_model_open_files(tl_path_folder(draft->paths[0]).text, names,
                                           draft->count, model, error);
    free(names);
    return status;
}

static tl_status commit_folder(const tl_draft *draft, const tl_model *model, tl_error *error) {
    tl_manifest manifest;
    tl_status status = tl_manifest_describe(&manifest, model, error);
    if (status == TL_OK)
        status = tl_commit_folder(&draft->target, &manifest, (tl_provenance){0}, error);
    tl_manifest_free(&manifest);
    return status;
}

tl_status tl_draft_commit(tl_draft *draft, tl_error *error) {
    if (!draft || draft->process != getpid())
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "this needs a draft that this process opened");
    const tl_target *target = &draft->target;
    tl_model *model = NULL;
    tl_status status = open_shards(draft, &model, error);
    for (size_t i = 0; status == TL_OK && i < draft->count; i++)
        status = tl_target_apply_access(target, i, error);
    if (status == TL_OK)
        status = draft->is_folder
                     ? commit_folder(draft, model, error)
                     : tl_target_replace(target, 0, tl_path_name(target->path.text), error);
    tl_model_close(model);
    tl_draft_discard(draft);
    return status;
}

void tl_draft_discard(tl_draft *draft) {
    if (!draft || draft->process != getpid())
        return;
    tl_target_close(&draft->target);
    for (size_t i = 0; i < draft->count; i++)
        free(draft->paths[i]);
    free(draft);
}
