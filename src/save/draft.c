/* A save whose files others write: where they go, and its commit. */
#include <tensorlift/draft.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "model/model.h"
#include "os/path.h"
#include "os/system.h"
#include "save/save.h"

#define MOST_SHARDS 99999 /* Their names have five digits. */

struct tl_draft {
    tl_output *output;
    pid_t process;
    size_t count;
    char *paths[];
};

static tl_status prepare(tl_draft *draft, const char *path, const tl_save_options *options,
                         size_t count, tl_error *error) {
    tl_output_request request = {
        path, options, {.manifest = &(tl_manifest){.shard_count = count}}, .is_draft = true};
    tl_status status = tl_output_open(&request, &draft->output, error);
    for (; status == TL_OK && draft->count < count; draft->count++) {
        if (!(draft->paths[draft->count] =
                  draft->output->ops->path_of(draft->output, draft->count)))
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
    draft->process = tl_sys_process();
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
    tl_status status =
        tl_model_open_files(draft->output->endpoint, tl_path_folder(draft->paths[0]).text, names,
                            draft->count, model, error);
    free(names);
    return status;
}

tl_status tl_draft_commit(tl_draft *draft, tl_error *error) {
    if (!draft || draft->process != tl_sys_process())
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "this needs a draft that this process opened");
    tl_model *model = NULL;
    tl_manifest manifest = {0};
    tl_status status = open_shards(draft, &model, error);
    if (status == TL_OK)
        status = tl_manifest_describe(&manifest, model, error);
    if (status == TL_OK)
        status = draft->output->ops->finish(draft->output, (tl_replacement){.manifest = &manifest},
                                            TL_OK, error);
    tl_manifest_free(&manifest);
    tl_model_close(model);
    tl_draft_discard(draft);
    return status;
}

void tl_draft_discard(tl_draft *draft) {
    if (!draft || draft->process != tl_sys_process())
        return;
    tl_output_close(draft->output);
    for (size_t i = 0; i < draft->count; i++)
        free(draft->paths[i]);
    free(draft);
}
