#include "tools/checkpoints/step.h"

#include <inttypes.h>
#include <stdio.h>

#include <tensorlift/checkpoints.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/filename.h"
#include "model/model.h"
#include "net/bucket.h"
#include "os/writing.h"
#include "save/commit/transaction.h"

#define PREFIX "step-"
#define HIDDEN_PREFIX ".tensorlift-"

enum {
    DELETING_THREADS = 8
};

bool tl_take_step(tl_text *text, uint64_t *number) {
    if (!tl_take_word(text, PREFIX))
        return false;
    tl_text digits = *text;
    return tl_take_number(text, number) && (digits.data[0] != '0' || digits.size == text->size + 1);
}

static bool is_head(const char *name) {
    return strcmp(name, TL_SINGLE_NAME) == 0 || strcmp(name, TL_USUAL_INDEX) == 0;
}

bool tl_is_step_file(const char *name) {
    tl_filename parts = tl_filename_parse(name);
    return is_head(name) ||
           (parts.role == TL_FILE_SHARD && parts.digits.size > 0 && parts.variant.size == 0 &&
            tl_text_equal(parts.stem, TL_LITERAL(TL_USUAL_STEM)));
}

tl_path tl_step_path(const char *parent, uint64_t number) {
    char name[32];
    snprintf(name, sizeof name, PREFIX "%" PRIu64 "/", number);
    return tl_path_join(parent, name);
}

static tl_status list_files(tl_step *step, tl_lookup lookup, tl_error *error) {
    tl_file_list all;
    tl_status status = tl_lookup_list(lookup, step->path.text, TL_EFFORT_FULL, &all, error);
    for (size_t i = 0; status == TL_OK && i < all.count; i++) {
        const char *name = all.files[i].name;
        if (all.files[i].is_folder || !tl_is_step_file(name))
            continue;
        step->has_head |= is_head(name);
        if (!tl_listing_adopt(&step->files, tl_concatenate(name, "", "")))
            status = tl_fail_memory(error);
    }
    tl_file_list_free(&all);
    return status == TL_ERROR_NOT_FOUND && !lookup.endpoint ? TL_OK : status;
}

static tl_step_writer writer_of(const tl_model *model) {
    return tl_model_find_metadata(model, TL_LITERAL(TL_STEP_KEY)) ? TL_STEP_OF_OURS
                                                                  : TL_STEP_OF_OTHERS;
}

/* A file that was cut short still tells who wrote it. */
static tl_status ask_shard(tl_step *step, tl_lookup lookup, const char *name, tl_error *error) {
    tl_model *model = NULL;
    tl_error cause;
    tl_status status =
        tl_model_open_files(lookup.endpoint, step->path.text, &name, 1, &model, &cause);
    step->seems_whole = status == TL_OK && step->has_head;
    if (status == TL_ERROR_FORMAT && !lookup.endpoint)
        tl_model_open_metadata(tl_path_join(step->path.text, name).text, &model, NULL);
    step->writer = model ? writer_of(model) : TL_STEP_OF_UNKNOWN;
    tl_model_close(model);
    bool is_damaged =
        status == TL_ERROR_FORMAT || status == TL_ERROR_NOT_FOUND || status == TL_ERROR_CHANGED;
    return status == TL_OK || is_damaged || cause.system_code == EIO ? TL_OK
                                                                     : tl_fail_as(error, &cause);
}

tl_status tl_step_examine(tl_step *step, tl_lookup lookup, const char *parent, uint64_t number,
                          tl_error *error) {
    *step = (tl_step){number, .path = tl_step_path(parent, number)};
    tl_status status = list_files(step, lookup, error);
    if (status != TL_OK || step->files.count == 0)
        return status;
    if (tl_listing_find(&step->files, TL_SINGLE_NAME))
        return ask_shard(step, lookup, TL_SINGLE_NAME, error);
    if (!is_head(step->files.names[0]))
        return ask_shard(step, lookup, step->files.names[0], error);
    step->writer = TL_STEP_OF_UNKNOWN;
    return TL_OK;
}

void tl_step_free(tl_step *step) {
    tl_listing_free(&step->files);
}

/* For a folder that the user has made, and a mount that renames only files. The head sorts last. */
static int move_files(const tl_step *built, const char *folder) {
    int result = tl_make_folders(folder, true);
    for (size_t i = 0; result >= 0 && i < built->files.count; i++) {
        const char *name = built->files.names[i];
        if (is_head(name))
            result = tl_sync_folder(folder);
        if (result >= 0)
            result = tl_move_exclusively(tl_path_join(built->path.text, name).text,
                                         tl_path_join(folder, name).text);
    }
    return result < 0 ? result : tl_sync_folder(folder);
}

/* With its slash, the path of a link would stand for the folder that this leads to. */
static tl_path without_slash(tl_path path) {
    path.text[strlen(path.text) - 1] = '\0';
    return path;
}

tl_status tl_step_publish(const tl_step *built, const char *parent, tl_error *error) {
    tl_path path = without_slash(tl_step_path(parent, built->number));
    int result = tl_is_folder(path.text)
                     ? -EEXIST
                     : tl_sys_rename(without_slash(built->path).text, path.text);
    result = result == 0 ? tl_sync_folder(parent) : move_files(built, path.text);
    return result == 0 ? TL_OK
                       : tl_fail_system(error, -result, path.text, "move the step into place");
}

typedef struct removal {
    const tl_step *step;
    tl_lookup lookup;
} removal;

static tl_status remove_file(void *context, size_t index, tl_error *error) {
    const removal *removal = context;
    tl_lookup lookup = removal->lookup;
    tl_path path = tl_path_join(removal->step->path.text, removal->step->files.names[index]);
    if (lookup.endpoint)
        return tl_delete_object(
            (tl_bucket_object){lookup.endpoint, path.text, tl_cancel_check_of(lookup.canceller)},
            error);
    int result = tl_sys_unlink(path.text);
    return result == 0 || result == -ENOENT ? TL_OK
                                            : tl_fail_system(error, -result, path.text, "remove");
}

tl_status tl_step_remove_files(const tl_step *step, tl_lookup lookup, tl_error *error) {
    removal removal = {step, lookup};
    size_t left = step->files.count;
    tl_status status = TL_OK;
    while (status == TL_OK && left > 0 && is_head(step->files.names[left - 1]))
        status = remove_file(&removal, --left, error);
    tl_tasks tasks = {remove_file, &removal, left, DELETING_THREADS, .canceller = lookup.canceller};
    return status == TL_OK ? tl_run_tasks(&tasks, error) : status;
}

static bool is_hidden_leftover(const char *name) {
    return tl_text_starts_with(tl_text_of(name), TL_LITERAL(HIDDEN_PREFIX));
}

/* Counts the names in a local step that the function chooses. */
static size_t count_names(const tl_step *step, bool (*is_chosen)(const char *name)) {
    tl_listing names;
    size_t count = tl_folder_list_all(step->path.text, &names, NULL) != TL_OK;
    for (size_t i = 0; i < names.count; i++)
        count += is_chosen(names.names[i]);
    tl_listing_free(&names);
    return count;
}

static bool is_users(const char *name) {
    return !tl_is_step_file(name) && !is_hidden_leftover(name);
}

void tl_step_recover(const tl_step *step) {
    if (count_names(step, is_hidden_leftover) == 0)
        return;
    tl_target target;
    tl_transaction transaction;
    if (tl_target_open(&target, step->path.text, TL_TARGET_FOLDER, &(tl_save_options){0}, 0,
                       NULL) == TL_OK) {
        tl_transaction_begin(&transaction, &target, false, NULL);
        tl_transaction_end(&transaction, false);
    }
    tl_target_close(&target);
}

tl_status tl_step_remove(const tl_step *step, tl_lookup lookup, tl_workspace *workspace,
                         tl_error *error) {
    if (lookup.endpoint)
        return tl_step_remove_files(step, lookup, error);
    tl_path folder = without_slash(step->path);
    if (tl_sys_read_link(folder.text, &(char){0}, 1) >= 0 ||
        (count_names(step, is_users) == 0 && tl_workspace_remove(workspace, folder.text)))
        return TL_OK;
    tl_step_recover(step);
    tl_status status = tl_step_remove_files(step, lookup, error);
    tl_sys_remove_folder(folder.text); /* This fails unless it is empty. */
    return status;
}
