/* A bucket has no rename, but one object appears in one step. So shards get names that no other
 * save has, and the index comes last. An index is only ever replaced, and never removed: two saves
 * that each removed what the other had just written would leave nothing. */
#include "save/commit/bucket.h"

#include <stdio.h>
#include <time.h>

#include "base/error.h"
#include "base/heap.h"
#include "model/folder.h"
#include "model/lookup.h"
#include "model/model.h"
#include "os/path.h"
#include "os/thread_group.h"
#include "save/manifest/print.h"
#include "source/url.h"

#define FIRST_GENERATION                                                                           \
    100000000UL /* All have nine digits, which tells them from a local save's. */
#define GENERATIONS (9 * FIRST_GENERATION)

enum {
    MOST_ATTEMPTS = 16,
    DELETING_THREADS = 8,
    STALE_SECONDS = 24 * 3600, /* No save runs for so long, so what is older was left by a kill. */
};

/* An index as it is in the bucket now. One that is missing or malformed names no file. */
typedef struct old_index {
    char tag[sizeof(tl_validator){0}.tag]; /* Empty if it is missing. */
    tl_listing names;
} old_index;

typedef struct commit {
    tl_bucket_plan *plan;
    tl_file_list files; /* The folder's, just before the commit. */
    tl_listing shards;
    tl_builder index;
    char *index_path;
    old_index old; /* The one that ours was to replace. */
    bool should_retry;
    tl_listing obsolete;
} commit;

static tl_status list(const tl_bucket_object *folder, tl_file_list *files, tl_error *error) {
    tl_status status = tl_list_remote_folder(folder->endpoint, folder->path, TL_EFFORT_FULL,
                                             folder->cancel_check, files, error);
    if (status == TL_OK && !folder->endpoint->is_located)
        folder->endpoint->is_located = true;
    if (status != TL_ERROR_UNSUPPORTED)
        return status;
    tl_error_append(error, "; a save to a folder has to list it");
    if (error)
        error->status = TL_ERROR_IO;
    return TL_ERROR_IO;
}

static bool has_file(const tl_file_list *files, const char *stem, const char *suffix) {
    char name[TL_NAME_SIZE];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    return tl_file_list_find(files, name, false);
}

/* As in a local folder, the source's library or else the folder's index decides. */
static void choose_stem(tl_bucket_plan *plan, const tl_model *source, const tl_file_list *files) {
    const char *wanted = source ? tl_library_stem_of(tl_model_head(source)->info.name) : NULL;
    tl_text stem = tl_text_of(wanted ? wanted : TL_USUAL_STEM);
    bool is_open = !wanted && !has_file(files, TL_USUAL_STEM, TL_INDEX_SUFFIX) &&
                   !has_file(files, TL_USUAL_STEM, TL_SUFFIX);
    for (size_t i = 0; is_open && i < files->count; i++) {
        const char *name = files->files[i].name;
        if (tl_has_suffix(name, TL_INDEX_SUFFIX) && tl_filename_parse(name).variant.size == 0)
            stem = (tl_text){name, strlen(name) - strlen(TL_INDEX_SUFFIX)};
    }
    tl_copy_text(plan->stem, sizeof plan->stem, stem);
}

static void warn_of_names(const tl_bucket_plan *plan, const tl_file_list *files, tl_warner warner) {
    tl_shown folder = tl_show_string(plan->folder.path);
    if (tl_is_adapter_stem(plan->stem) && plan->generation)
        tl_warn(
            warner,
            "%s: the adapter is saved in shards, and PEFT reads only one file; allow larger shards",
            folder.text);
    for (size_t i = 0; i < files->count; i++) {
        tl_filename name = tl_filename_parse(files->files[i].name);
        bool is_ours = tl_text_equal(name.stem, tl_text_of(plan->stem));
        bool is_looked_for =
            tl_library_stem(name.stem) || tl_text_equal(name.stem, TL_LITERAL(TL_USUAL_STEM));
        if (name.role != TL_FILE_OTHER && name.digits.size == 0 &&
            (is_ours ? name.variant.size > 0 : is_looked_for))
            tl_warn(warner,
                    "%s: the checkpoint's files start with %s, and %s stays as it was, which other "
                    "programs may load",
                    folder.text, tl_show_string(plan->stem).text, tl_show_string(name.text).text);
    }
}

static tl_status read_index(const tl_bucket_plan *plan, const char *path, old_index *old,
                            tl_error *error) {
    tl_file_head head;
    tl_index index = {0};
    char *text = NULL;
    tl_status status = tl_lookup_open(
        (tl_lookup){plan->folder.endpoint, .canceller = plan->canceller}, path, &head, error);
    if (status == TL_OK) {
        memcpy(old->tag, tl_source_object(head.source)->validator.tag, sizeof old->tag);
        status = tl_file_head_read_index(&head, &index, &text, error);
    }
    for (size_t i = 0; status == TL_OK && i < index.file_count; i++) {
        tl_text name = tl_text_of(index.files[i]);
        tl_take_word(&name, "./");
        if (!tl_listing_adopt(&old->names, tl_concatenate(name.data, "", "")))
            status = tl_fail_memory(error);
    }
    tl_listing_sort(&old->names);
    tl_index_free(&index);
    free(text);
    tl_source_free(head.source);
    return status == TL_ERROR_NOT_FOUND || status == TL_ERROR_FORMAT ? TL_OK : status;
}

/* Refuses the file if an index in the plan's folder names it among other shards. */
static tl_status check_not_shard(const tl_bucket_plan *plan, const tl_file_list *files,
                                 const char *name, tl_error *error) {
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < files->count; i++) {
        const char *index = files->files[i].name;
        if (tl_filename_parse(index).role != TL_FILE_INDEX)
            continue;
        old_index found = {0};
        char *path = tl_concatenate(plan->folder.path, index, "");
        status = path ? read_index(plan, path, &found, error) : tl_fail_memory(error);
        if (status == TL_OK && found.names.count > 1 && tl_listing_find(&found.names, name))
            status = TL_FAIL(error, TL_ERROR_FORMAT,
                             "%s: %s is one shard of this index, which would be left mixed or "
                             "broken; give another output",
                             tl_show_string(path).text, tl_show_string(name).text);
        tl_listing_free(&found.names);
        free(path);
    }
    return status;
}

/* A source in the folder must be the whole of any checkpoint that it replaces. */
static tl_status check_source(const tl_bucket_plan *plan, const tl_model *source,
                              const tl_file_list *files, tl_error *error) {
    bool has_single = has_file(files, plan->stem, TL_SUFFIX);
    if (!source || !source->folder || strcmp(source->folder, plan->folder.path) != 0 ||
        !(has_single || has_file(files, plan->stem, TL_INDEX_SUFFIX)))
        return TL_OK;
    const char *head = tl_model_head(source)->info.name;
    char single[TL_NAME_SIZE];
    char index[TL_NAME_SIZE];
    snprintf(single, sizeof single, "%s" TL_SUFFIX, plan->stem);
    snprintf(index, sizeof index, "%s" TL_INDEX_SUFFIX, plan->stem);
    if (strcmp(head, single) == 0)
        return check_not_shard(plan, files, single, error);
    bool reads_single = false;
    for (size_t i = 0; i < source->shard_count; i++)
        reads_single |= strcmp(source->shards[i].info.name, single) == 0;
    if (strcmp(head, index) != 0 || (has_single && !reads_single))
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "%s: the input lies in this folder, but what would be replaced is %s",
                       tl_show_string(plan->folder.path).text,
                       tl_show_string(has_single ? single : index).text);
    const tl_tensor_info *omitted = tl_model_find_omitted(source, &(size_t){0});
    return omitted ? TL_FAIL(error, TL_ERROR_FORMAT,
                             "%s: this would lose a tensor that the index omits, %s",
                             tl_show_string(plan->folder.path).text, tl_show(omitted->name).text)
                   : TL_OK;
}

/* A save of one file needs no permission to list, so without that it goes ahead. */
tl_status tl_bucket_check_file(const tl_bucket_plan *plan, tl_replacement replacement,
                               tl_error *error) {
    const tl_model *source = replacement.source;
    const tl_endpoint *endpoint = plan->folder.endpoint;
    if (!source || (strcmp(tl_model_head(source)->path, plan->folder.path) == 0 &&
                    replacement.manifest->count == source->tensor_count))
        return TL_OK;
    tl_bucket_plan parent = *plan;
    parent.folder.path = endpoint->folder;
    tl_file_list files;
    tl_error cause;
    tl_status status = list(&parent.folder, &files, &cause);
    if (status == TL_OK && tl_file_list_find(&files, endpoint->leaf, false))
        status = check_not_shard(&parent, &files, endpoint->leaf, &cause);
    tl_file_list_free(&files);
    return status == TL_OK || status == TL_ERROR_IO ? TL_OK : tl_fail_as(error, &cause);
}

tl_status tl_bucket_plan_create(tl_bucket_plan *plan, tl_replacement replacement, bool needs_index,
                                tl_warner warner, tl_error *error) {
    plan->shard_count = replacement.manifest->shard_count;
    tl_file_list files;
    tl_status status = list(&plan->folder, &files, error);
    choose_stem(plan, replacement.source, &files);
    if (needs_index || plan->shard_count > 1 || has_file(&files, plan->stem, TL_INDEX_SUFFIX))
        plan->generation = FIRST_GENERATION + tl_sys_random() % GENERATIONS;
    if (status == TL_OK)
        status = check_source(plan, replacement.source, &files, error);
    if (status == TL_OK)
        warn_of_names(plan, &files, warner);
    tl_file_list_free(&files);
    return status;
}

char *tl_bucket_shard_path(const tl_bucket_plan *plan, size_t number) {
    if (!plan->generation)
        return tl_concatenate(plan->folder.path, plan->stem, TL_SUFFIX);
    return tl_format("%s%s-v%lu-%05zu-of-%05zu" TL_SUFFIX, plan->folder.path, plan->stem,
                     plan->generation, number + 1, plan->shard_count);
}

static bool has_generation(const char *name) {
    tl_filename parts = tl_filename_parse(name);
    tl_text rest = tl_text_of(name + parts.stem.size);
    uint64_t generation = 0;
    return parts.digits.size > 0 && tl_take_word(&rest, "-v") &&
           tl_take_number(&rest, &generation) && generation >= FIRST_GENERATION;
}

static bool is_old(int64_t seconds) {
    return seconds > 0 && seconds < time(NULL) - STALE_SECONDS;
}

static bool is_stale_shard(void *nothing, const char *name, int64_t began_at) {
    (void)nothing;
    return is_old(began_at) && !strchr(name, '/') && has_generation(name);
}

/* Sending an index twice could bring it back after another save has removed its shards. So after an
 * answer is lost, it is sent again only if the old one is still there. */
static tl_status attempt_index(commit *commit, bool *is_in_doubt, tl_error *error) {
    tl_bucket_plan *plan = commit->plan;
    old_index now = {0};
    tl_status status = read_index(plan, commit->index_path, &now, error);
    bool is_ours = tl_listing_find(&now.names, commit->shards.names[0]);
    bool is_superseded = *is_in_doubt && strcmp(now.tag, commit->old.tag) != 0;
    if (status != TL_OK || is_ours || is_superseded) {
        tl_listing_free(&now.names);
        return status != TL_OK || is_ours ? status
                                          : TL_FAIL(error, TL_ERROR_IO,
                                                    "%s: the connection failed, and another save "
                                                    "has replaced the checkpoint since",
                                                    tl_show_string(plan->folder.path).text);
    }
    tl_listing_free(&commit->old.names);
    commit->old = now;
    bool is_lost = false;
    tl_bucket_object index = {plan->folder.endpoint, commit->index_path, plan->folder.cancel_check};
    status = tl_replace_object(index, now.tag, tl_built(&commit->index), &is_lost, error);
    *is_in_doubt |= is_lost;
    commit->should_retry = is_lost && status == TL_ERROR_IO;
    return status;
}

static tl_status put_index(commit *commit, tl_error *error) {
    bool is_in_doubt = false;
    tl_status status = TL_OK;
    for (int attempts = 1;; attempts++) {
        commit->should_retry = false;
        status = attempt_index(commit, &is_in_doubt, error);
        bool has_raced = status == TL_ERROR_CONFLICT || status == TL_ERROR_CHANGED;
        if (!(has_raced || commit->should_retry) || attempts == MOST_ATTEMPTS)
            break;
        tl_sys_sleep(tl_sys_random() % (TL_SECOND / 4));
    }
    commit->plan->may_be_committed = status == TL_OK || is_in_doubt;
    if (status != TL_OK && is_in_doubt)
        tl_error_append(error, "; the folder has a whole checkpoint, which may be the old one");
    return status;
}

/* It checks that the shards are there, since a save that took this one for dead removes them. */
static tl_status print_index(commit *commit, const tl_manifest *manifest, tl_error *error) {
    const tl_bucket_plan *plan = commit->plan;
    tl_text *names = tl_allocate(plan->shard_count, sizeof *names);
    tl_status status = names ? TL_OK : tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < plan->shard_count; i++) {
        char *path = tl_bucket_shard_path(plan, i);
        if (!tl_listing_adopt(&commit->shards,
                              path ? tl_concatenate(tl_path_name(path), "", "") : NULL))
            status = tl_fail_memory(error);
        else if (!tl_file_list_find(&commit->files, commit->shards.names[i], false))
            status = TL_FAIL(error, TL_ERROR_IO,
                             "%s: this shard was removed before the save could commit",
                             tl_show_string(path).text);
        else
            names[i] = tl_text_of(commit->shards.names[i]);
        free(path);
    }
    if (status == TL_OK)
        status = tl_print_index(&commit->index, manifest, names, error);
    free(names);
    return status;
}

static tl_status delete_named(const tl_bucket_plan *plan, const char *name, tl_error *error) {
    tl_bucket_object object = plan->folder;
    char *path = tl_concatenate(object.path, name, "");
    object.path = path;
    tl_status status = path ? tl_delete_object(object, error) : tl_fail_memory(error);
    free(path);
    return status;
}

/* A lone file of the same stem comes before the index for readers, so its removal is what commits.
 */
static tl_status remove_single(const commit *commit, tl_error *error) {
    const tl_bucket_plan *plan = commit->plan;
    char name[TL_NAME_SIZE];
    snprintf(name, sizeof name, "%s" TL_SUFFIX, plan->stem);
    tl_status status =
        tl_file_list_find(&commit->files, name, false) ? delete_named(plan, name, error) : TL_OK;
    if (status != TL_OK)
        tl_error_append(error, "; until this old file is removed, it hides the new checkpoint");
    return status;
}

/* Lists the old index's shards and those of killed saves, but none that another index names. */
static tl_status list_obsolete(commit *commit, tl_error *error) {
    const tl_file_list *files = &commit->files;
    old_index others = {0};
    tl_status status = TL_OK;
    for (const tl_listed_file *file = files->files;
         status == TL_OK && file < files->files + files->count; file++) {
        if (tl_filename_parse(file->name).role != TL_FILE_INDEX ||
            strcmp(file->name, tl_path_name(commit->index_path)) == 0)
            continue;
        char *path = tl_concatenate(commit->plan->folder.path, file->name, "");
        status = path ? read_index(commit->plan, path, &others, error) : tl_fail_memory(error);
        free(path);
    }
    tl_listing *obsolete = &commit->old.names;
    for (const tl_listed_file *file = files->files;
         status == TL_OK && file < files->files + files->count; file++) {
        if (is_stale_shard(NULL, file->name, file->modified) &&
            !tl_listing_adopt(obsolete, tl_concatenate(file->name, "", "")))
            status = tl_fail_memory(error);
    }
    for (size_t i = 0; status == TL_OK && i < obsolete->count; i++) {
        const char *name = obsolete->names[i];
        /* A lone file that has come since is another save's. */
        bool is_shard = tl_filename_parse(name).role == TL_FILE_SHARD && !strchr(name, '/') &&
                        strcmp(name, TL_SINGLE_NAME) != 0;
        if (is_shard && !tl_listing_find(&others.names, name) &&
            !tl_listing_find(&commit->shards, name) &&
            !tl_listing_adopt(&commit->obsolete, tl_concatenate(name, "", "")))
            status = tl_fail_memory(error);
    }
    tl_listing_free(&others.names);
    return status;
}

static tl_status delete_obsolete(void *context, size_t index, tl_error *error) {
    const commit *commit = context;
    return delete_named(commit->plan, commit->obsolete.names[index], error);
}

/* The checkpoint is in place, so a failure is only a warning. */
static void clear_up(commit *commit, tl_warner warner) {
    const tl_bucket_plan *plan = commit->plan;
    tl_error error;
    tl_status status = list_obsolete(commit, &error);
    if (status == TL_OK)
        status = tl_run_tasks(&(tl_tasks){delete_obsolete, commit, commit->obsolete.count,
                                          DELETING_THREADS, .canceller = plan->canceller},
                              &error);
    if (status != TL_OK)
        tl_warn(warner, "%s; the save is complete, and some old shards stay", error.message);
    tl_abort_stale_multiparts(plan->folder, is_stale_shard, NULL);
}

tl_status tl_bucket_commit(tl_bucket_plan *plan, const tl_manifest *manifest, tl_warner warner,
                           tl_error *error) {
    commit commit = {plan,
                     .index_path = tl_concatenate(plan->folder.path, plan->stem, TL_INDEX_SUFFIX)};
    tl_status status =
        commit.index_path ? list(&plan->folder, &commit.files, error) : tl_fail_memory(error);
    if (status == TL_OK)
        status = print_index(&commit, manifest, error);
    if (status == TL_OK)
        status = put_index(&commit, error);
    if (status == TL_OK)
        status = remove_single(&commit, error);
    if (status == TL_OK)
        clear_up(&commit, warner);
    tl_listing_free(&commit.obsolete);
    tl_listing_free(&commit.old.names);
    tl_listing_free(&commit.shards);
    tl_file_list_free(&commit.files);
    free(commit.index_path);
    free(commit.index.data);
    return status;
}

static bool is_stale_file(void *nothing, const char *rest, int64_t began_at) {
    (void)nothing;
    return is_old(began_at) && rest[0] == '\0';
}

void tl_bucket_sweep_file(tl_bucket_object file) {
    tl_abort_stale_multiparts(file, is_stale_file, NULL);
}
