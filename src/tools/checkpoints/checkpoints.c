/* Which steps a folder has, and which of them go once a new one is durable. */
#include <tensorlift/checkpoints.h>

#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/url.h"
#include "base/warning.h"
#include "model/model.h"
#include "net/bucket.h"
#include "net/endpoint.h"
#include "tools/checkpoints/step.h"

typedef struct numbers {
    uint64_t *items;
    size_t count;
    size_t capacity;
} numbers;

struct tl_checkpoints {
    tl_checkpoints_options options;
    pid_t process;
    tl_path folder;
    tl_canceller canceller; /* Of the call that is running. */
    tl_lookup lookup;
    numbers damaged;
    bool has_looked_ahead;
    uint64_t swept_below; /* With no `keep`, these steps need no second look. */

    /* Of the step that is begun. */
    bool is_begun;
    tl_step replaced; /* As it was before. */
    tl_workspace workspace;
    bool is_in_place; /* It is saved under its own name, and not in the workspace. */
    tl_path path;
};

static tl_status append(numbers *numbers, uint64_t number, tl_error *error) {
    if (numbers->count == numbers->capacity) {
        uint64_t *grown = tl_grow(numbers->items, &numbers->capacity, sizeof *grown);
        if (!grown)
            return tl_fail_memory(error);
        numbers->items = grown;
    }
    numbers->items[numbers->count++] = number;
    return TL_OK;
}

static int compare_numbers(const void *left, const void *right) {
    const uint64_t *a = left;
    const uint64_t *b = right;
    return (*a > *b) - (*a < *b);
}

static tl_status enter(tl_checkpoints *checkpoints, tl_error *error) {
    if (!checkpoints || checkpoints->process != tl_sys_process())
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "this needs checkpoints that this process opened");
    const tl_checkpoints_options *options = &checkpoints->options;
    checkpoints->canceller = tl_canceller_of(options->progress, options->progress_context, 0, 0);
    return TL_OK;
}

static tl_status locate(tl_checkpoints *checkpoints, const char *folder, tl_error *error) {
    tl_lookup *lookup = &checkpoints->lookup;
    *lookup = (tl_lookup){.canceller = &checkpoints->canceller, .follows_links = true};
    if (!tl_is_url(folder))
        return tl_path_absolute(folder, &checkpoints->folder, error);
    tl_status status =
        tl_bucket_open(tl_path_join(folder, "").text, TL_ENDPOINT_OPTIONS_OF(&checkpoints->options),
                       tl_cancel_check_of(lookup->canceller), &lookup->endpoint, error);
    if (status == TL_OK)
        checkpoints->folder = tl_path_join(lookup->endpoint->folder, "");
    return status;
}

tl_status tl_checkpoints_open(const char *folder, const tl_checkpoints_options *options,
                              tl_checkpoints **result, tl_error *error) {
    if (result)
        *result = NULL;
    if (!result || !folder || !folder[0])
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "checkpoints need a folder and an output");
    tl_checkpoints *checkpoints = tl_allocate_zeroed(1, sizeof *checkpoints);
    if (!checkpoints)
        return tl_fail_memory(error);
    checkpoints->process = tl_sys_process();
    tl_status status = tl_options_copy(&checkpoints->options, sizeof checkpoints->options, options,
                                       "tl_checkpoints_options", error);
    if (status == TL_OK)
        status = enter(checkpoints, error);
    if (status == TL_OK)
        status = locate(checkpoints, folder, error);
    if (status == TL_OK)
        *result = checkpoints;
    else
        tl_checkpoints_close(checkpoints);
    return status;
}

void tl_checkpoints_close(tl_checkpoints *checkpoints) {
    if (!checkpoints || checkpoints->process != tl_sys_process())
        return;
    tl_checkpoints_discard(checkpoints);
    tl_endpoint_release(checkpoints->lookup.endpoint);
    free(checkpoints->damaged.items);
    free(checkpoints);
}

const char *tl_checkpoints_path(const tl_checkpoints *checkpoints) {
    return checkpoints->folder.text;
}

/* Lists the folders that are named as steps, in order. Free them after a failure too. */
static tl_status list_numbers(tl_checkpoints *checkpoints, numbers *found, tl_error *error) {
    tl_endpoint *endpoint = checkpoints->lookup.endpoint;
    tl_file_list all;
    tl_error cause;
    tl_status status =
        tl_lookup_list(checkpoints->lookup, checkpoints->folder.text, TL_EFFORT_FULL, &all, &cause);
    if (status == TL_OK && endpoint && !endpoint->is_located)
        endpoint->is_located = true;
    for (size_t i = 0; status == TL_OK && i < all.count; i++) {
        tl_text name = tl_text_of(all.files[i].name);
        uint64_t number = 0;
        if (all.files[i].is_folder && tl_take_step(&name, &number) && name.size == 0)
            status = append(found, number, &cause);
    }
    tl_file_list_free(&all);
    if (found->count > 1)
        qsort(found->items, found->count, sizeof *found->items, compare_numbers);
    return status == TL_OK || (!endpoint && cause.system_code == ENOENT)
               ? TL_OK
               : tl_fail_as(error, &cause);
}

static tl_status examine(const tl_checkpoints *checkpoints, uint64_t number, tl_step *step,
                         tl_error *error) {
    return tl_step_examine(step, checkpoints->lookup, checkpoints->folder.text, number, error);
}

/* In a bucket, shards without their index are those of a save that has not ended. */
tl_status tl_checkpoints_visit(tl_checkpoints *checkpoints, tl_step_callback callback,
                               void *context, tl_error *error) {
    numbers found = {0};
    tl_status status = callback ? enter(checkpoints, error)
                                : TL_FAIL(error, TL_ERROR_ARGUMENT, "this needs a callback");
    if (status == TL_OK)
        status = list_numbers(checkpoints, &found, error);
    for (size_t i = 0; status == TL_OK && i < found.count; i++) {
        tl_step step;
        status = examine(checkpoints, found.items[i], &step, error);
        bool is_foreign = step.writer == TL_STEP_OF_NOBODY || step.writer == TL_STEP_OF_OTHERS;
        if (status == TL_OK &&
            (step.has_head || (!checkpoints->lookup.endpoint && tl_is_folder(step.path.text))))
            callback(context, &(tl_step_info){step.number, step.path.text, is_foreign});
        tl_step_free(&step);
    }
    free(found.items);
    return status;
}

tl_status tl_checkpoints_mark_damaged(tl_checkpoints *checkpoints, uint64_t step, tl_error *error) {
    tl_status status = enter(checkpoints, error);
    return status == TL_OK ? append(&checkpoints->damaged, step, error) : status;
}

static uint64_t *find_damaged(const tl_checkpoints *checkpoints, uint64_t number) {
    for (size_t i = 0; i < checkpoints->damaged.count; i++) {
        if (checkpoints->damaged.items[i] == number)
            return &checkpoints->damaged.items[i];
    }
    return NULL;
}

static bool is_sound(const tl_checkpoints *checkpoints, const tl_step *step) {
    return step->writer == TL_STEP_OF_OURS && step->seems_whole &&
           !find_damaged(checkpoints, step->number);
}

static tl_status warn_of_later(tl_checkpoints *checkpoints, uint64_t number, tl_error *error) {
    numbers found = {0};
    tl_status status = list_numbers(checkpoints, &found, error);
    bool is_later = false;
    while (status == TL_OK && !is_later && found.count-- > 0 && found.items[found.count] > number) {
        tl_step step;
        status = examine(checkpoints, found.items[found.count], &step, error);
        is_later = status == TL_OK && is_sound(checkpoints, &step);
        tl_step_free(&step);
    }
    if (is_later)
        tl_warn(TL_WARNER_OF(&checkpoints->options),
                "%s: step %" PRIu64 " is saved, but the folder has step %" PRIu64
                ", which stays and is the one that a run resumes from",
                tl_show_string(checkpoints->folder.text).text, number, found.items[found.count]);
    free(found.items);
    return status;
}

static tl_status prepare(tl_checkpoints *checkpoints, uint64_t number, tl_error *error) {
    tl_step *replaced = &checkpoints->replaced;
    bool is_local = !checkpoints->lookup.endpoint;
    tl_status status =
        checkpoints->has_looked_ahead ? TL_OK : warn_of_later(checkpoints, number, error);
    checkpoints->has_looked_ahead = status == TL_OK;
    if (status == TL_OK)
        status = examine(checkpoints, number, replaced, error);
    if (status == TL_OK && replaced->writer == TL_STEP_OF_OTHERS)
        return TL_FAIL(error, TL_ERROR_CONFLICT,
                       "%s: this folder has weights that are no step of these checkpoints, and "
                       "saving would replace them; move it away",
                       tl_show_string(replaced->path.text).text);
    if (status == TL_OK && is_local)
        status = tl_workspace_open(&checkpoints->workspace, checkpoints->folder.text, error);
    checkpoints->is_in_place = !is_local || is_sound(checkpoints, replaced);
    checkpoints->path = checkpoints->is_in_place
                            ? replaced->path
                            : tl_step_path(checkpoints->workspace.path.text, number);
    return status;
}

tl_status tl_checkpoints_begin(tl_checkpoints *checkpoints, uint64_t step, const char **path,
                               tl_error *error) {
    tl_status status = enter(checkpoints, error);
    if (status != TL_OK)
        return status;
    if (!path || checkpoints->is_begun)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a step needs an output, and the last one's end");
    checkpoints->is_begun = true;
    status = prepare(checkpoints, step, error);
    if (status != TL_OK)
        tl_checkpoints_discard(checkpoints);
    *path = status == TL_OK ? checkpoints->path.text : NULL;
    return status;
}

void tl_checkpoints_discard(tl_checkpoints *checkpoints) {
    if (enter(checkpoints, NULL) != TL_OK)
        return;
    tl_workspace_close(&checkpoints->workspace);
    tl_step_free(&checkpoints->replaced);
    checkpoints->is_begun = false;
}

/* What is left of a damaged step has no reader to be kept whole for. */
static tl_status make_way(tl_checkpoints *checkpoints, tl_error *error) {
    tl_step *damaged = &checkpoints->replaced;
    tl_status status = tl_step_remove_files(damaged, checkpoints->lookup, error);
    tl_step_free(damaged);
    return status;
}

static tl_status publish(tl_checkpoints *checkpoints, tl_error *error) {
    const char *folder = checkpoints->folder.text;
    const char *parent = checkpoints->is_in_place ? folder : checkpoints->workspace.path.text;
    tl_step step;
    tl_status status =
        tl_step_examine(&step, checkpoints->lookup, parent, checkpoints->replaced.number, error);
    if (status == TL_OK && (step.writer != TL_STEP_OF_OURS || !step.seems_whole))
        status = TL_FAIL(
            error, TL_ERROR_NOT_FOUND,
            "%s: cannot commit the step: no whole checkpoint with the metadata key " TL_STEP_KEY
            " is there",
            tl_show_string(step.path.text).text);
    if (status == TL_OK && !checkpoints->is_in_place &&
        (status = make_way(checkpoints, error)) == TL_OK)
        status = tl_step_publish(&step, folder, error);
    tl_step_free(&step);
    return status;
}

/* Opens the new step as a reader would. Of the files that were in its folder, it leaves in the list
 * those that it does not use, such as the shards of a killed save. */
static tl_status confirm(tl_checkpoints *checkpoints, tl_error *error) {
    const tl_checkpoints_options *given = &checkpoints->options;
    tl_model_options options = {
        sizeof options, .progress = given->progress, .progress_context = given->progress_context,
        .credentials = given->credentials, .credentials_context = given->credentials_context};
    tl_model *model = NULL;
    tl_status status = tl_model_open(checkpoints->replaced.path.text, &options, &model, error);
    if (status != TL_OK)
        return status;
    tl_listing_drop(&checkpoints->replaced.files, tl_path_name(tl_model_head(model)->path));
    for (size_t i = 0; i < model->shard_count; i++)
        tl_listing_drop(&checkpoints->replaced.files, model->shards[i].info.name);
    tl_model_close(model);
    for (uint64_t *mark = NULL; (mark = find_damaged(checkpoints, checkpoints->replaced.number));)
        *mark = checkpoints->damaged.items[--checkpoints->damaged.count];
    return TL_OK;
}

/* A damaged step stays as long as a sound one would, but takes no sound one's place. */
static tl_status prune(tl_checkpoints *checkpoints, uint64_t number, size_t *kept,
                       tl_error *error) {
    tl_step step;
    tl_status status = examine(checkpoints, number, &step, error);
    bool is_ours = step.writer == TL_STEP_OF_OURS ||
                   (step.writer == TL_STEP_OF_UNKNOWN && find_damaged(checkpoints, number));
    bool is_unfinished = checkpoints->lookup.endpoint && !step.has_head;
    if (status == TL_OK && is_ours) {
        if (is_unfinished || *kept == checkpoints->options.keep)
            status = tl_step_remove(&step, checkpoints->lookup, &checkpoints->workspace, error);
        else if (!checkpoints->lookup.endpoint)
            tl_step_recover(&step);
        *kept += *kept != checkpoints->options.keep && is_sound(checkpoints, &step);
    }
    tl_step_free(&step);
    return status;
}

static bool is_outdated_upload(void *newest, const char *name, int64_t began_at) {
    (void)began_at;
    tl_text rest = tl_text_of(name);
    uint64_t number = 0;
    return tl_take_step(&rest, &number) && number <= *(uint64_t *)newest &&
           tl_take_word(&rest, "/") && !strchr(rest.data, '/') && tl_is_step_file(rest.data);
}

/* The step is in place, so a failure is only a warning. */
static void clear_up(tl_checkpoints *checkpoints) {
    tl_lookup lookup = checkpoints->lookup;
    uint64_t newest = checkpoints->replaced.number;
    uint64_t first = checkpoints->options.keep ? 0 : checkpoints->swept_below;
    numbers found = {0};
    tl_error error;
    tl_status status = tl_step_remove_files(&checkpoints->replaced, lookup, &error);
    bool is_listed = list_numbers(checkpoints, &found, status == TL_OK ? &error : NULL) == TL_OK;
    bool has_failed = status != TL_OK || !is_listed;
    for (size_t i = found.count, kept = 1; is_listed && i-- > 0 && found.items[i] >= first;) {
        if (found.items[i] < newest)
            has_failed |=
                prune(checkpoints, found.items[i], &kept, has_failed ? NULL : &error) != TL_OK;
    }
    free(found.items);
    if (lookup.endpoint)
        tl_abort_stale_multiparts((tl_bucket_object){lookup.endpoint, checkpoints->folder.text,
                                                     tl_cancel_check_of(lookup.canceller)},
                                  is_outdated_upload, &newest);
    if (has_failed)
        tl_warn(TL_WARNER_OF(&checkpoints->options),
                "%s; step %" PRIu64 " is saved, and some older files stay", error.message, newest);
    else
        checkpoints->swept_below = newest;
}

tl_status tl_checkpoints_commit(tl_checkpoints *checkpoints, tl_error *error) {
    tl_status status = enter(checkpoints, error);
    if (status != TL_OK)
        return status;
    status = checkpoints->is_begun ? publish(checkpoints, error)
                                   : TL_FAIL(error, TL_ERROR_ARGUMENT, "no step is begun");
    if (status == TL_OK)
        status = confirm(checkpoints, error);
    if (status == TL_OK)
        clear_up(checkpoints);
    tl_checkpoints_discard(checkpoints);
    return status;
}
