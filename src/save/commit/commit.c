/* A reader takes model.safetensors if it is there, and else the index. So one rename commits:
 *
 *   to a single file         the file goes in, over the old one or in front of the old index
 *   to shards, from shards   the shards go in under new names; the index goes in over the old one
 *   to shards, from a file   the shards and the index go in behind the file; the file goes out
 *
 * Only then are the old checkpoint's other files removed. A transaction keeps other saves out. */
#include "save/commit/commit.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/filename.h"
#include "save/commit/overwrite.h"
#include "save/commit/transaction.h"
#include "save/manifest/print.h"

enum {
    MOST_GENERATIONS = 1000 /* That are tried, and found taken. */
};

typedef struct file_name {
    char text[NAME_MAX + 64];
} file_name;

typedef struct commit {
    const tl_target *target;
    tl_replacement replacement;
    const char *folder;
    tl_transaction transaction;
    tl_replace_plan plan;
    file_name *shards;
    tl_text *shard_texts;
} commit;

/* Returns what the shards' names start with: that of the index, with any variant. */
static file_name shard_stem(const char *index) {
    tl_filename parts = tl_filename_parse(index);
    file_name stem;
    if (tl_has_suffix(index, TL_INDEX_SUFFIX))
        tl_copy_text(stem.text, sizeof stem.text,
                     (tl_text){index, strlen(index) - strlen(TL_INDEX_SUFFIX)});
    else
        snprintf(stem.text, sizeof stem.text, "%.*s.%.*s", (int)parts.stem.size, parts.stem.data,
                 (int)parts.variant.size, parts.variant.data);
    return stem;
}

static file_name shard_name(const commit *commit, unsigned long generation, size_t number) {
    char mark[32] = "";
    if (generation > 1)
        snprintf(mark, sizeof mark, "-v%lu", generation);
    file_name name = shard_stem(commit->plan.index);
    size_t used = strlen(name.text);
    snprintf(name.text + used, sizeof name.text - used, "%s-%05zu-of-%05zu" TL_SUFFIX, mark,
             number + 1, commit->plan.manifest->shard_count);
    return name;
}

/* Generations only go up, so that a slow reader of an old index finds no new shard by its names. */
static unsigned long first_generation(const commit *commit) {
    const tl_index *index = &commit->plan.old.index;
    tl_text old = tl_text_of(index->file_count > 0 ? index->files[0] : "");
    if (!tl_take_word(&old, shard_stem(commit->plan.index).text) || !tl_take_word(&old, "-v"))
        return 1;
    return strtoul(old.data, NULL, 10) % 1000000000 + 1;
}

static bool keeps_names(const commit *commit) {
    return commit->replacement.pulled && commit->replacement.pulled->kept_names;
}

static size_t scratch_number(const commit *commit, size_t shard) {
    return shard + (commit->replacement.pulled ? commit->replacement.pulled->first : 0);
}

static tl_status name_shards(commit *commit, tl_error *error) {
    size_t count = commit->plan.manifest->shard_count;
    commit->shards = tl_allocate(count, sizeof *commit->shards);
    commit->shard_texts = tl_allocate(count, sizeof *commit->shard_texts);
    if (!commit->shards || !commit->shard_texts)
        return tl_fail_memory(error);
    tl_pulled_files *pulled = commit->replacement.pulled;
    if (pulled)
        pulled->kept_names = pulled->names != NULL;
    unsigned long generation = first_generation(commit);
    unsigned long last = generation + MOST_GENERATIONS;
    for (size_t named = 0; named < count;) {
        commit->shards[named] = shard_name(commit, generation, named);
        char *name = commit->shards[named].text;
        if (pulled && pulled->names && pulled->kept_names)
            snprintf(name, sizeof(file_name), "%s", pulled->names[named]);
        commit->shard_texts[named] = tl_text_of(name);
        tl_identity found;
        int result = tl_identify(tl_path_join(commit->folder, name).text, &found);
        if (!tl_is_utf8(tl_text_of(name)))
            result = -EILSEQ;
        if (generation == last)
            result = -EEXIST;
        if (result < 0 && result != -ENOENT)
            return tl_fail_system(error, -result, commit->folder, "name the shards");
        bool is_free = result < 0 && !tl_index_names(&commit->plan.old.index, name);
        named = is_free ? named + 1 : 0;
        if (!is_free && pulled && pulled->kept_names)
            pulled->kept_names = false;
        else
            generation += !is_free;
    }
    return TL_OK;
}

static tl_status plan(commit *commit, tl_error *error) {
    tl_status status =
        tl_replace_plan_create(&commit->plan, commit->folder, commit->replacement, error);
    return status != TL_OK || commit->plan.single[0] ? status : name_shards(commit, error);
}

static void free_commit(commit *commit) {
    tl_replace_plan_free(&commit->plan);
    free(commit->shard_texts);
    free(commit->shards);
}

static tl_status print_index(const commit *commit, tl_builder *text, tl_error *error) {
    if (keeps_names(commit) && commit->replacement.pulled->index.size > 0) {
        tl_build(text, commit->replacement.pulled->index);
        return text->has_failed ? tl_fail_memory(error) : TL_OK;
    }
    tl_status status = tl_print_index(text, commit->plan.manifest, commit->shard_texts, error);
    if (status != TL_OK)
        tl_error_prefix_path(error, commit->folder);
    return status;
}

/* Returns the file whose mode and owner the new ones keep. */
static const char *find_old_file(const tl_replace_plan *plan) {
    if (plan->has_single)
        return TL_SINGLE_NAME;
    for (size_t i = 0; i < plan->replaced.count; i++) {
        if (tl_has_suffix(plan->replaced.names[i], TL_SUFFIX))
            return plan->replaced.names[i];
    }
    return plan->index;
}

tl_status tl_commit_prepare(tl_target *target, tl_replacement replacement, tl_error *error) {
    if (!target->is_folder)
        return tl_check_not_index(target, error);
    commit commit = {target, replacement, .folder = target->folder.text};
    tl_error cause = {0};
    tl_status status = tl_transaction_begin(&commit.transaction, target, false, &cause);
    bool is_busy = cause.system_code == EBUSY;
    if (status == TL_OK || is_busy)
        status = plan(&commit, &cause);
    if (status == TL_OK && !commit.plan.single[0] && replacement.manifest->items)
        status = print_index(&commit, &(tl_builder){.only_counts = true}, &cause);
    if (status == TL_OK)
        status = tl_target_keep_access_of(
            target, tl_path_join(commit.folder, find_old_file(&commit.plan)).text, &cause);
    tl_transaction_end(&commit.transaction, false);
    if (status == TL_OK)
        tl_replace_plan_warn_of_omitted(&commit.plan, target->warner);
    /* Another save's half-placed shards would pass for older weights, so then our commit warns. */
    if (status == TL_OK && !is_busy && replacement.manifest->items) {
        tl_replace_plan_warn(&commit.plan, target->warner);
        target->warner = (tl_warner){0};
    }
    free_commit(&commit);
    /* In the middle of another save's commit, a refusal may not hold by the time of ours. */
    return status == TL_OK || is_busy ? TL_OK
                                      : tl_target_explain(target, tl_fail_as(error, &cause), error);
}

static tl_status write_index(const commit *commit, tl_error *error) {
    tl_builder text = {0};
    tl_status status = print_index(commit, &text, error);
    if (status == TL_OK)
        status = tl_target_write(commit->target, TL_SCRATCH_INDEX, text.data, text.size, error);
    free(text.data);
    return status;
}

static tl_status add_new_file(commit *commit, uint64_t role, const char *name, size_t number,
                              tl_error *error) {
    return tl_transaction_add(&commit->transaction, role, name,
                              tl_scratch_file(&commit->target->scratch, number).text, error);
}

static tl_status write_journal(commit *commit, tl_error *error) {
    const tl_replace_plan *plan = &commit->plan;
    tl_status status =
        plan->single[0]
            ? add_new_file(commit, TL_JOURNAL_NEW_HEAD, plan->single, 0, error)
            : add_new_file(commit, TL_JOURNAL_NEW_HEAD, plan->index, TL_SCRATCH_INDEX, error);
    for (size_t i = 0; status == TL_OK && commit->shards && i < commit->plan.manifest->shard_count;
         i++)
        status = add_new_file(commit, TL_JOURNAL_NEW_SHARD, commit->shards[i].text,
                              scratch_number(commit, i), error);
    for (size_t i = 0; status == TL_OK && i < plan->replaced.count; i++) {
        const char *name = plan->replaced.names[i];
        status = tl_transaction_add(&commit->transaction, TL_JOURNAL_OLD, name,
                                    tl_path_join(commit->folder, name).text, error);
    }
    return status == TL_OK ? tl_transaction_publish(&commit->transaction, error) : status;
}

static tl_status hide_index_behind_single(const commit *commit, tl_error *error) {
    tl_path path = tl_path_join(commit->folder, commit->plan.index);
    int result =
        tl_sys_rename(tl_scratch_file(&commit->target->scratch, TL_SCRATCH_INDEX).text, path.text);
    return result == 0
               ? TL_OK
               : tl_fail_system(error, -result, path.text, "rename the new file into place");
}

static tl_status switch_to_shards(const commit *commit, tl_error *error) {
    const tl_target *target = commit->target;
    bool is_hidden = commit->plan.has_single;
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < commit->plan.manifest->shard_count; i++)
        status = tl_target_add(target, scratch_number(commit, i), commit->shards[i].text, error);
    if (status == TL_OK && is_hidden)
        status = hide_index_behind_single(commit, error);
    if (status == TL_OK)
        status = tl_target_sync(target, error);
    if (status != TL_OK)
        return status;
    return is_hidden ? tl_target_remove(target, TL_SINGLE_NAME, error)
                     : tl_target_replace(target, TL_SCRATCH_INDEX, commit->plan.index, error);
}

tl_status tl_commit(const tl_target *target, tl_replacement replacement, tl_error *error) {
    if (!target->is_folder)
        return tl_target_replace(target, 0, tl_path_name(target->path.text), error);
    commit commit = {target, replacement, .folder = target->folder.text};
    const char *single = commit.plan.single;
    tl_status status = tl_transaction_begin(&commit.transaction, target, true, error);
    if (status == TL_OK)
        status = plan(&commit, error);
    if (status == TL_OK && !single[0])
        status = write_index(&commit, error);
    if (status == TL_OK)
        status = write_journal(&commit, error);
    if (status == TL_OK)
        status = single[0] ? tl_target_replace(target, 0, single, error)
                           : switch_to_shards(&commit, error);
    tl_transaction_end(&commit.transaction, status == TL_OK);
    if (status == TL_OK)
        tl_replace_plan_warn(&commit.plan, target->warner);
    free_commit(&commit);
    return tl_target_explain(target, status, error);
}
