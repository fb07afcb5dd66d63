/* A pull is a stream of whole files into partial ones, and then a save's commit. */
#include <tensorlift/pull.h>

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "format/filename.h"
#include "load/pieces.h"
#include "model/model.h"
#include "os/machine.h"
#include "save/commit/commit.h"
#include "save/commit/overwrite.h"
#include "tools/partial.h"

typedef struct puller {
    const tl_model *model;
    tl_pull_options options;
    tl_target target;
    tl_partials partials;
    tl_manifest manifest;
    tl_pulled_files pulled;
    char *index;
    char single[NAME_MAX + 1]; /* The name of a lone file that stands beside the folder's others. */
    const char **names;
    uint64_t done_before;
    uint64_t total;
} puller;

/* Names come from the server, so one that could be anything else in the folder is not taken. */
static bool is_safe_name(const char *name, const char *suffix) {
    return name[0] != '.' && !strchr(name, '/') && tl_has_suffix(name, suffix) &&
           strlen(name) <= NAME_MAX && tl_is_utf8(tl_text_of(name));
}

static void name_single(puller *puller, const char *name) {
    snprintf(puller->single, sizeof puller->single, "%s%s", name,
             tl_has_suffix(name, TL_SUFFIX) ? "" : TL_SUFFIX);
    if (!is_safe_name(puller->single, TL_SUFFIX) || strcmp(puller->single, TL_SINGLE_NAME) == 0)
        puller->single[0] = '\0';
}

static void name_files(puller *puller) {
    const tl_model *model = puller->model;
    const char *first = model->shards->info.name;
    if (!model->index.path ||
        (model->shard_count == 1 && strcmp(first, TL_SINGLE_NAME) == 0 &&
         model->tensor_count == tl_header_tensor_count(model->shards->header))) {
        name_single(puller, first);
        return;
    }
    const char *index = model->index.info.name;
    puller->pulled.index_name = is_safe_name(index, TL_INDEX_SUFFIX) ? index : TL_USUAL_INDEX;
    puller->pulled.names = puller->names;
    for (size_t i = 0; i < model->shard_count; i++) {
        puller->names[i] = model->shards[i].info.name;
        if (!is_safe_name(puller->names[i], TL_SUFFIX) ||
            strcmp(puller->names[i], TL_SINGLE_NAME) == 0)
            puller->pulled.names = NULL;
    }
}

static tl_status read_index(puller *puller, tl_error *error) {
    tl_canceller canceller =
        tl_canceller_of(puller->options.progress, puller->options.progress_context,
                        puller->done_before, puller->total);
    tl_status status = tl_model_read_index(puller->model, &puller->index, &canceller, error);
    puller->pulled.index = (tl_text){puller->index, puller->model->index.info.size};
    return status;
}

static tl_replacement replacement(puller *puller) {
    return (tl_replacement){&puller->manifest, .pulled = &puller->pulled};
}

static tl_status prepare(puller *puller, const char *folder, tl_error *error) {
    tl_target *target = &puller->target;
    for (size_t i = 0; i < puller->model->shard_count; i++)
        puller->total += puller->model->shards[i].info.size;
    tl_save_options options = {.on_warning = puller->options.on_warning,
                               .warning_context = puller->options.warning_context};
    tl_status status =
        tl_target_open(target, folder, TL_TARGET_FOLDER, &options, puller->total, error);
    /* The first report must count what an earlier pull left, so only the commit's wait reports. */
    target->progress = puller->options.progress;
    target->progress_context = puller->options.progress_context;
    name_files(puller);
    if (status == TL_OK)
        status = tl_manifest_describe(&puller->manifest, puller->model, error);
    if (status == TL_OK)
        status = tl_partials_open(&puller->partials, puller->model, target->folder.text, error);
    if (status != TL_OK)
        return status;
    if (!puller->single[0])
        return tl_commit_prepare(target, replacement(puller), error);
    tl_path path = tl_path_join(target->folder.text, puller->single);
    status = tl_target_keep_access_of(target, path.text, error);
    return status == TL_OK ? tl_check_not_shard(path.text, puller->model, 0, error) : status;
}

static bool report(void *context, uint64_t done, uint64_t total) {
    (void)total;
    const puller *puller = context;
    return puller->options.progress(puller->options.progress_context, puller->done_before + done,
                                    puller->total);
}

/* An interruption loses what is in flight, so that is a small part of a small model too. Half of
 * the budget is written at once, which is a chunk for each CPU. */
static uint64_t budget_of(const puller *puller) {
    return tl_clamp(puller->total / 8, 4 * TL_MIB,
                    4 * TL_MIB * tl_clamp(tl_usable_cpus(), 16, 128));
}

static tl_status open_stream(puller *puller, const tl_model *whole, tl_piece_stream **stream,
                             tl_error *error) {
    tl_load_options options = {.budget = budget_of(puller),
                               .progress = puller->options.progress ? report : NULL,
                               .progress_context = puller};
    return tl_piece_stream_open(whole, whole->tensors, whole->tensor_count, puller->partials.kept,
                                options, stream, error);
}

static tl_status receive(puller *puller, tl_error *error) {
    tl_model *whole = NULL;
    tl_piece_stream *stream = NULL;
    tl_status status = tl_model_of_whole_files(puller->model, &whole, error);
    if (status == TL_OK)
        status = open_stream(puller, whole, &stream, error);
    for (size_t i = 0; status == TL_OK && i < puller->model->shard_count; i++)
        status = tl_partial_receive(&puller->partials, i, stream,
                                    tl_fit_memory(budget_of(puller) / 2), error);
    tl_piece_stream_close(stream);
    tl_model_close(whole);
    return status;
}

/* A link lets the download outlive a commit that fails. `*are_linked` says whether each has one. */
static tl_status link_into_scratch(const puller *puller, size_t first, bool *are_linked,
                                   tl_error *error) {
    for (size_t i = 0; i < puller->model->shard_count; i++) {
        tl_path path = tl_partial_path(&puller->partials, i);
        tl_path linked = tl_scratch_file(&puller->target.scratch, first + i);
        bool is_linked = tl_sys_link(path.text, linked.text) == 0;
        *are_linked &= is_linked;
        tl_identity found = {0};
        int result = is_linked ? 0 : tl_sys_rename(path.text, linked.text);
        if (result == 0)
            result = tl_identify(linked.text, &found);
        if (result < 0)
            return tl_fail_system(error, -result, path.text, "move the file");
        /* A pull on another machine may have taken this one for dead, and started over. */
        if (found.size != puller->model->shards[i].info.size)
            return TL_FAIL(error, TL_ERROR_IO, "%s: another pull has changed the download",
                           tl_show_string(path.text).text);
    }
    return TL_OK;
}

/* Shards whose names the old checkpoint has go in under other ones. That removes the old files, and
 * a second commit then gives the new ones their own names. */
static tl_status commit(puller *puller, tl_error *error) {
    tl_target *target = &puller->target;
    target->done = target->total;
    tl_pulled_files *pulled = &puller->pulled;
    bool are_linked = true;
    tl_status status = link_into_scratch(puller, 0, &are_linked, error);
    for (size_t i = 0; status == TL_OK && i < puller->model->shard_count; i++)
        status = tl_target_apply_access(target, i, error);
    if (status != TL_OK)
        return status;
    if (puller->single[0])
        return tl_target_replace(target, 0, puller->single, error);
    status = tl_commit(target, replacement(puller), error);
    if (status != TL_OK || !pulled->names || pulled->kept_names || !are_linked)
        return status;
    pulled->first = puller->model->shard_count;
    tl_sys_unlink(tl_scratch_file(&target->scratch, TL_SCRATCH_PREVIOUS).text);
    /* The model is in place, whatever becomes of this. */
    target->progress = NULL;
    if (link_into_scratch(puller, pulled->first, &are_linked, NULL) == TL_OK)
        tl_commit(target, replacement(puller), NULL);
    return TL_OK;
}

static tl_status pull(puller *puller, const char *folder, tl_error *error) {
    puller->partials = (tl_partials)TL_NO_PARTIALS;
    tl_status status = prepare(puller, folder, error);
    if (status == TL_OK)
        puller->done_before = tl_partials_resume(&puller->partials);
    if (status == TL_OK && puller->pulled.index_name)
        status = read_index(puller, error);
    if (status == TL_OK)
        status = receive(puller, error);
    if (status == TL_OK)
        status = commit(puller, error);
    /* A new checkpoint makes any earlier download pointless. A lone file may be one of many. */
    if (status == TL_OK || status == TL_ERROR_CHANGED)
        tl_partials_discard(&puller->partials, !puller->single[0]);
    tl_partials_close(&puller->partials);
    tl_target_close(&puller->target);
    tl_manifest_free(&puller->manifest);
    free(puller->index);
    return status;
}

tl_status tl_pull(const tl_model *model, const char *folder, const tl_pull_options *options,
                  tl_error *error) {
    if (!model || !folder)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_pull needs a model and a folder");
    if (!model->endpoint)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "%s: a pull takes a URL, and this is a local model",
                       tl_show_string(model->path).text);
    puller *puller = tl_allocate_zeroed(1, sizeof *puller);
    if (!puller)
        return tl_fail_memory(error);
    puller->model = model;
    puller->names = tl_allocate(model->shard_count, sizeof *puller->names);
    tl_status status = tl_options_copy(&puller->options, sizeof puller->options, options,
                                       "tl_pull_options", error);
    if (status == TL_OK)
        status = puller->names ? pull(puller, folder, error) : tl_fail_memory(error);
    free(puller->names);
    free(puller);
    return status;
}
