#include "model/companions.h"

#include <tensorlift/versions.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/filename.h"
#include "model/folder.h"
#include "net/hub_cache.h"
#include "os/path.h"
#include "os/thread_group.h"

#define LARGEST_COMPANION (128 * TL_MIB)
#define LARGEST_OTHER_DATA (16 * TL_MIB)
#define MOST_BYTES (512 * TL_MIB)
/* A server that has this file has any, so nothing that it sends is to be believed. */
#define CONTROL_NAME "no-such-file.json"

enum {
    MOST_FILES = 1000,
    MOST_FOLDERS = 100,
    REMOTE_THREADS = 16,
};

/* These are tried where a folder cannot be listed, or has too much in it. */
static const char *const usual_names[] = {"adapter_config.json",
                                          "added_tokens.json",
                                          "chat_template.jinja",
                                          "chat_template.json",
                                          "config.json",
                                          "generation_config.json",
                                          "hf_quant_config.json",
                                          "merges.txt",
                                          "normalizer.json",
                                          "params.json",
                                          "preprocessor_config.json",
                                          "processor_config.json",
                                          "quantize_config.json",
                                          "sentencepiece.bpe.model",
                                          "special_tokens_map.json",
                                          "spiece.model",
                                          "tekken.json",
                                          "tokenizer.json",
                                          "tokenizer.model",
                                          "tokenizer_config.json",
                                          "video_preprocessor_config.json",
                                          "vocab.json",
                                          "vocab.txt"};

typedef struct search {
    const tl_model *model;
    tl_companion_rules rules;
    tl_lookup lookup;
    tl_listing names;
    tl_listing other_weights; /* Safetensors files and folders that are no copy of the model's. */
    size_t folders;
    bool is_guessing;
    tl_companions *found;
    tl_error *refusals; /* For each name: why it is left out, if that needs saying. */
} search;

static bool is_usual(const char *path) {
    const char *name = tl_path_name(path);
    return bsearch(&name, usual_names, TL_COUNT_OF(usual_names), sizeof *usual_names,
                   tl_compare_strings);
}

static const tl_model *find_part(const tl_model *model, const char *prefix) {
    for (size_t i = 0; i < tl_model_part_count(model); i++) {
        if (strcmp(tl_model_part_prefix(model, tl_model_part(model, i)), prefix) == 0)
            return tl_model_part(model, i);
    }
    return NULL;
}

static bool is_unrelated_shard(const tl_model *part, const char *name) {
    tl_filename file = tl_filename_parse(name);
    bool is_unrelated =
        file.role == TL_FILE_SHARD && !tl_text_equal(file.stem, TL_LITERAL(TL_MISTRAL_STEM));
    for (size_t i = 0; is_unrelated && i < part->shard_count; i++)
        is_unrelated = !tl_text_equal(file.stem, tl_filename_parse(part->shards[i].info.name).stem);
    return is_unrelated;
}

/* A shard or an index may have any name. */
static bool is_own_file(const tl_model *part, const char *name) {
    bool is_own = part->index.path && strcmp(part->index.info.name, name) == 0;
    for (size_t i = 0; !is_own && i < part->shard_count; i++)
        is_own = strcmp(part->shards[i].info.name, name) == 0;
    return is_own;
}

static bool is_overfull(const search *search) {
    return search->names.count > MOST_FILES || search->folders > MOST_FOLDERS;
}

static void drop_names_from(search *search, size_t count) {
    while (search->names.count > count)
        free(search->names.names[--search->names.count]);
}

/* Returns false if memory runs out. */
static bool note_file(search *search, const char *prefix, const char *name, bool *has_weights) {
    const tl_model *part = find_part(search->model, prefix);
    if (!tl_is_weights_name(name) || tl_may_name_other_data(name))
        return (part && is_own_file(part, name)) || strcmp(name, TL_VERSIONS_NAME) == 0 ||
               tl_listing_adopt(&search->names, tl_concatenate(prefix, name, ""));
    bool is_first = !*has_weights;
    *has_weights = true;
    if (part ? is_unrelated_shard(part, name)
             : prefix[0] && is_first && tl_has_suffix(name, TL_SUFFIX))
        return tl_listing_adopt(&search->other_weights,
                                tl_concatenate(prefix, part ? name : "", ""));
    return true;
}

/* A subfolder that has weights is another model or another format, unless it is a component. */
/* NOLINTNEXTLINE(misc-no-recursion): the number of folders is bounded. */
static tl_status search_folder(search *search, const char *prefix, bool *has_weights,
                               tl_error *error) {
    bool is_ours = !prefix[0] || find_part(search->model, prefix);
    size_t before = search->names.count;
    size_t folders_before = search->folders++;
    char *folder = tl_concatenate(search->model->folder, prefix, "");
    tl_file_list list = {0};
    tl_status status = folder ? tl_lookup_list(search->lookup, folder, TL_EFFORT_FULL, &list, error)
                              : tl_fail_memory(error);
    const tl_listed_file *end = list.files + list.count;
    for (const tl_listed_file *file = list.files; status == TL_OK && file < end; file++) {
        if (!file->is_folder && !note_file(search, prefix, file->name, has_weights))
            status = tl_fail_memory(error);
    }
    for (const tl_listed_file *file = list.files;
         status == TL_OK && file < end && (is_ours || !*has_weights) && !is_overfull(search);
         file++) {
        if (!file->is_folder || strcmp(file->name, "__pycache__") == 0)
            continue;
        bool are_below = tl_is_weights_name(file->name);
        char *below = tl_concatenate(prefix, file->name, "/");
        if (!are_below)
            status =
                below ? search_folder(search, below, &are_below, error) : tl_fail_memory(error);
        *has_weights |= are_below;
        free(below);
    }
    if (!is_ours && *has_weights) {
        drop_names_from(search, before);
        search->folders = folders_before;
    }
    tl_file_list_free(&list);
    free(folder);
    return status;
}

static tl_status guess_names(search *search, tl_error *error) {
    drop_names_from(search, 0);
    search->is_guessing = true;
    bool works = tl_listing_adopt(&search->names, tl_concatenate(CONTROL_NAME, "", ""));
    for (size_t i = 0; works && i < TL_COUNT_OF(usual_names); i++)
        works = note_file(search, "", usual_names[i], &(bool){0});
    return works ? TL_OK : tl_fail_memory(error);
}

static tl_status find_names(search *search, tl_error *error) {
    const char *path = search->model->path;
    bool has_weights = false;
    tl_error cause;
    tl_status status = search_folder(search, "", &has_weights, &cause);
    if (status == TL_ERROR_CANCELLED || status == TL_ERROR_MEMORY)
        return tl_fail_as(error, &cause);
    if (search->other_weights.count > 0 && !search->model->version)
        tl_warn_of_files(
            search->rules.warner, path, "",
            "these weights are no part of the model, and are left out:", &search->other_weights);
    if (is_overfull(search))
        tl_warn(search->rules.warner,
                "%s: the folder has more than %d other files or %d folders, so only the usual "
                "companions are taken",
                tl_show_string(path).text, MOST_FILES, MOST_FOLDERS);
    else if (status != TL_OK && (status != TL_ERROR_UNSUPPORTED || search->names.count > 0))
        tl_warn(search->rules.warner, "%s; so only the usual companions are taken", cause.message);
    else if (status == TL_OK && (has_weights || search->names.count > 0))
        return TL_OK;
    return guess_names(search, error);
}

/* Whether a real path lies below a real folder, with no hidden name on the way. */
static bool is_visible_below(const char *path, const char *folder) {
    tl_text rest = tl_text_of(path);
    return tl_take_word(&rest, tl_path_join(folder, "").text) && rest.data[0] != '.' &&
           !strstr(rest.data, "/.");
}

/* In a cache, ENTRY/snapshots/VERSION/NAME leads to ENTRY/blobs, and from there perhaps on to the
 * blobs that entries share. */
static bool stays_inside(const char *path, const char *folder) {
    tl_path real;
    tl_path root;
    if (!realpath(path, real.text) || !realpath(folder, root.text))
        return errno == ENOENT;
    if (is_visible_below(real.text, root.text))
        return true;
    char *snapshots = NULL;
    for (char *at = root.text; (at = strstr(at, "/snapshots/")); at++)
        snapshots = at;
    if (!snapshots || snapshots == root.text)
        return false;
    *snapshots = '\0';
    tl_path blobs = tl_path_join(root.text, "blobs");
    tl_path shared = tl_path_join(tl_path_folder(root.text).text, "blobs");
    return is_visible_below(real.text, blobs.text) ||
           (is_visible_below(real.text, shared.text) &&
            tl_is_same_file(path, tl_path_join(blobs.text, tl_blob_name_at(path).text).text));
}

static tl_status open_named(const search *search, tl_companion *companion, tl_error *error) {
    const tl_model *model = search->model;
    char *path = tl_concatenate(model->folder, companion->name, "");
    tl_status status = path ? tl_lookup_open(search->lookup, path, &companion->head, error)
                            : tl_fail_memory(error);
    free(path);
    if (status != TL_OK)
        return status;
    const tl_source *source = companion->head.source;
    companion->size = source->size;
    tl_path folder = tl_has_snapshot(model->endpoint)
                         ? tl_snapshot_path(model->endpoint, model->folder)
                         : tl_path_join("", model->folder);
    bool is_trusted =
        tl_is_url(source->path) || (search->rules.trusts_usual_links && is_usual(companion->name));
    if (!is_trusted && !stays_inside(source->path, folder.text))
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "%s: this link leaves the model's folder, or leads to a hidden file",
                       tl_show_string(source->path).text);
    if (source->size > LARGEST_OTHER_DATA && tl_may_name_other_data(tl_path_name(companion->name)))
        return TL_FAIL(error, TL_ERROR_FORMAT, "%s: at this size, it is taken for other weights",
                       tl_show_string(source->path).text);
    if (source->size > LARGEST_COMPANION)
        return TL_FAIL(error, TL_ERROR_FORMAT, "%s: a companion may have 128 MiB at most",
                       tl_show_string(source->path).text);
    return TL_OK;
}

static void close_companion(tl_companion *companion) {
    tl_source_free(companion->head.source);
    companion->head.source = NULL;
}

/* Only a failure that another try might not meet fails them all. */
static tl_status open_companion(void *context, size_t index, tl_error *error) {
    const search *search = context;
    tl_companion *companion = &search->found->items[index];
    tl_error cause;
    tl_status status = open_named(search, companion, &cause);
    if (status == TL_OK) {
        tl_source_close(companion->head.source, false);
        return TL_OK;
    }
    close_companion(companion);
    bool is_absent =
        status == TL_ERROR_NOT_FOUND || (search->is_guessing && cause.system_code == EACCES);
    bool is_lasting = status == TL_ERROR_FORMAT || cause.system_code == EACCES ||
                      !search->model->endpoint || search->is_guessing;
    if (status == TL_ERROR_CANCELLED || status == TL_ERROR_MEMORY || !(is_absent || is_lasting))
        return tl_fail_as(error, &cause);
    if (!is_absent || !search->is_guessing)
        search->refusals[index] = cause;
    return TL_OK;
}

static void keep_sound_ones(const search *search) {
    tl_companions *found = search->found;
    bool is_fooled = search->is_guessing && found->items[0].head.source;
    uint64_t bytes = 0;
    for (size_t i = 0; i < found->count; i++)
        bytes += found->items[i].head.source ? found->items[i].size : 0;
    if (is_fooled || bytes > MOST_BYTES)
        tl_warn(search->rules.warner, "%s: %s", tl_show_string(search->model->path).text,
                is_fooled ? "the server sends a file for any name, so no companions are taken"
                          : "the folder's other files have more than 512 MiB, so only the usual "
                            "companions are taken");
    size_t kept = 0;
    found->is_complete = !search->is_guessing && bytes <= MOST_BYTES;
    for (size_t i = 0; i < found->count; i++) {
        tl_companion *companion = &found->items[i];
        found->is_complete &= search->refusals[i].status == TL_OK;
        if (search->refusals[i].status != TL_OK && !is_fooled)
            tl_warn(search->rules.warner, "%s; so it is left out", search->refusals[i].message);
        if (is_fooled || (bytes > MOST_BYTES && !is_usual(companion->name)))
            close_companion(companion);
        if (companion->head.source)
            found->items[kept++] = *companion;
        else
            free(companion->name);
    }
    found->count = kept;
}

static tl_status open_all(search *search, tl_error *error) {
    tl_companions *found = search->found;
    found->items = tl_allocate_zeroed(search->names.count, sizeof *found->items);
    search->refusals = tl_allocate_zeroed(search->names.count, sizeof *search->refusals);
    if (!found->items || !search->refusals)
        return tl_fail_memory(error);
    for (; found->count < search->names.count; found->count++)
        found->items[found->count].name = search->names.names[found->count];
    search->names.count = 0;
    tl_status status =
        tl_run_tasks(&(tl_tasks){open_companion, search, found->count, found->threads,
                                 .canceller = search->rules.canceller},
                     error);
    if (status == TL_OK)
        keep_sound_ones(search);
    return status;
}

tl_status tl_companions_open(tl_companions *companions, const tl_model *model,
                             tl_companion_rules rules, tl_error *error) {
    bool takes_one = tl_model_part(model, 0)->sources[0]->connections == 1;
    *companions = (tl_companions){.threads = model->endpoint && !takes_one ? REMOTE_THREADS : 1};
    if (!model->folder || !(model->is_folder || model->index.path || rules.for_lone_file))
        return TL_OK;
    search search = {model,
                     rules,
                     {model->endpoint, rules.canceller, rules.trusts_usual_links},
                     .found = companions};
    tl_status status = find_names(&search, error);
    if (status == TL_OK)
        status = open_all(&search, error);
    free(search.refusals);
    tl_listing_free(&search.other_weights);
    tl_listing_free(&search.names);
    return status;
}

static tl_status read_companion(void *items, size_t index, tl_error *error) {
    tl_companion *companion = (tl_companion *)items + index;
    return tl_file_head_read_all(&companion->head, &companion->bytes, error);
}

tl_status tl_companions_read(tl_companions *companions, tl_canceller *canceller, tl_error *error) {
    return tl_run_tasks(&(tl_tasks){read_companion, companions->items, companions->count,
                                    companions->threads, .canceller = canceller},
                        error);
}

void tl_companions_free(tl_companions *companions) {
    for (size_t i = 0; i < companions->count; i++) {
        close_companion(&companions->items[i]);
        free(companions->items[i].bytes);
        free(companions->items[i].name);
    }
    free(companions->items);
    *companions = (tl_companions){0};
}
