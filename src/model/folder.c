#include "model/folder.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "model/journal.h"

#define SIBLING_SIZE (NAME_MAX + 32)

static bool is_of_a_checkpoint(const char *name) {
    return tl_filename_parse(name).role != TL_FILE_OTHER || tl_is_journal_name(name);
}

static tl_status drop_obsolete(const char *folder, const char *journal_name, tl_listing *files,
                               tl_error *error) {
    tl_journal journal;
    tl_error cause;
    tl_status status = tl_journal_read(folder, journal_name, &journal, &cause);
    /* A mount may still show the old size of a journal that another machine has replaced. */
    if (status == TL_ERROR_IO && cause.system_code == 0)
        cause.status = TL_ERROR_CHANGED;
    if (status != TL_OK)
        status = tl_fail_as(error, &cause);
    else
        status = tl_journal_keep_obsolete(&journal, folder, false, error);
    for (size_t i = 0; status == TL_OK && i < journal.count; i++) {
        if (!tl_is_journal_name(journal.entries[i].name))
            tl_listing_drop(files, journal.entries[i].name);
    }
    free(journal.entries);
    return status;
}

tl_status tl_folder_scan(const char *folder, tl_listing *files, tl_error *error) {
    tl_status status = tl_folder_filter(folder, is_of_a_checkpoint, files, error);
    for (size_t i = 0; status == TL_OK && i < files->count;) {
        char *name = files->names[i++];
        if (!tl_is_journal_name(name))
            continue;
        status = drop_obsolete(folder, name, files, error);
        tl_listing_drop(files, name);
        i = 0;
    }
    return status;
}

void tl_folder_keep_variant(tl_listing *files, tl_text variant) {
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++) {
        if (tl_text_equal(tl_filename_parse(files->names[i]).variant, variant))
            files->names[kept++] = files->names[i];
        else
            free(files->names[i]);
    }
    files->count = kept;
}

static bool has_stem(const tl_filename *name, const char *stem) {
    return tl_text_equal(name->stem, tl_text_of(stem));
}

static bool is_same_checkpoint(const tl_filename *a, const tl_filename *b) {
    return tl_text_equal(a->stem, b->stem) && tl_text_equal(a->variant, b->variant);
}

static bool are_all_of(const tl_listing *files, const tl_filename *index) {
    for (size_t i = 0; i < files->count; i++) {
        tl_filename name = tl_filename_parse(files->names[i]);
        if (!is_same_checkpoint(&name, index))
            return false;
    }
    return true;
}

/* The higher one counts. Mistral publishes its own copy of a model beside that of transformers. */
static int precedence_of(const tl_listing *files, const char *text) {
    tl_filename name = tl_filename_parse(text);
    if (name.role != TL_FILE_INDEX)
        return 0;
    if (name.variant.size > 0)
        return tl_has_suffix(text, TL_INDEX_SUFFIX) || are_all_of(files, &name);
    return has_stem(&name, TL_MISTRAL_STEM) && tl_listing_find(files, TL_USUAL_INDEX) ? 1 : 2;
}

/* Returns how many indexes have the highest precedence, and one of them. */
static size_t find_indexes(const tl_listing *files, const char **index) {
    int highest = 1;
    size_t count = 0;
    for (size_t i = 0; i < files->count; i++) {
        int precedence = precedence_of(files, files->names[i]);
        if (precedence < highest)
            continue;
        count = precedence > highest ? 1 : count + 1;
        highest = precedence;
        *index = files->names[i];
    }
    return count;
}

const char *tl_folder_index(const tl_listing *files) {
    const char *index = NULL;
    return find_indexes(files, &index) == 1 ? index : NULL;
}

/* "10" does not show whether the one before it is "9" or "09". */
static bool has_sibling(const tl_listing *files, const tl_filename *own, long number,
                        char sibling[SIBLING_SIZE]) {
    for (int width = 1; width <= (int)own->digits.size; width++) {
        int length =
            snprintf(sibling, SIBLING_SIZE, "%.*s%0*ld%s", (int)(own->digits.data - own->text),
                     own->text, width, number, own->digits.data + own->digits.size);
        if (length <= NAME_MAX && tl_listing_find(files, sibling))
            return true;
    }
    return false;
}

/* Most writers count from 1; some count from 0, and of those some give the last number as the
 * total. */
static bool lacks_neighbour(const tl_listing *files, const tl_filename *own,
                            char missing[SIBLING_SIZE]) {
    if (own->digits.size == 0)
        return false;
    long last = has_sibling(files, own, 0, missing) ? own->total - 1 : own->total;
    return (own->number > 1 && !has_sibling(files, own, own->number - 1, missing)) ||
           (own->number < last && !has_sibling(files, own, own->number + 1, missing));
}

/* Without an index, only the shards' names can tell that one of them is missing. With a `set`, only
 * that is looked at. */
static bool lacks_shard(const tl_listing *files, const tl_filename *set,
                        char missing[SIBLING_SIZE]) {
    for (size_t i = 0; i < files->count; i++) {
        tl_filename own = tl_filename_parse(files->names[i]);
        if ((!set || tl_is_same_set(&own, set)) && lacks_neighbour(files, &own, missing))
            return true;
    }
    return false;
}

/* Whether the folder has these weights a second time, under the name that libraries try first. */
static bool is_second_copy(const tl_listing *files, const tl_filename *name) {
    bool is_mistral = has_stem(name, TL_MISTRAL_STEM);
    bool is_variant = tl_is_copy_variant(name->variant);
    bool has_default = false;
    for (size_t i = 0; (is_mistral || name->variant.size > 0) && i < files->count; i++) {
        tl_filename other = tl_filename_parse(files->names[i]);
        bool is_default = other.role == TL_FILE_SHARD && other.variant.size == 0;
        if (is_mistral && is_default && has_stem(&other, TL_USUAL_STEM))
            return true;
        is_variant |= other.role == TL_FILE_INDEX && is_same_checkpoint(&other, name);
        has_default |= is_default && tl_text_equal(other.stem, name->stem);
    }
    return name->variant.size > 0 && is_variant && has_default;
}

static bool copy_name(tl_listing *listing, const char *name) {
    return tl_listing_adopt(listing, tl_concatenate(name, "", ""));
}

void tl_warn_of_files(tl_warner warner, const char *folder, const char *name, const char *what,
                      const tl_listing *files) {
    tl_error warning;
    tl_error_set(&warning, TL_OK, "%s: %s%s", tl_show_string(folder).text,
                 tl_show_string(name).text, what);
    tl_error_append_listing(&warning, files);
    tl_warn(warner, "%s", warning.message);
}

static tl_status refuse_indexes(const char *folder, const tl_listing *files, tl_error *error) {
    tl_listing indexes = {0};
    for (size_t i = 0; i < files->count; i++) {
        if (tl_filename_parse(files->names[i]).role == TL_FILE_INDEX)
            copy_name(&indexes, files->names[i]);
    }
    tl_error_set(error, TL_ERROR_FORMAT, "%s: the folder has several indexes; name one of",
                 tl_show_string(folder).text);
    tl_error_append_listing(error, &indexes);
    tl_listing_free(&indexes);
    return TL_ERROR_FORMAT;
}

static tl_status check_shards(const char *folder, const tl_listing *shards, tl_warner warner,
                              tl_error *error) {
    char missing[SIBLING_SIZE];
    if (shards->count == 0)
        return TL_FAIL(error, TL_ERROR_NOT_FOUND,
                       "%s: the folder has no *.safetensors file and no index; if the model is "
                       "in a folder below it, as a pipeline's components are, name that one, and "
                       "if it is a .pt or .ckpt file, name that file; a distributed checkpoint "
                       "needs its hidden .metadata",
                       tl_show_string(folder).text);
    if (lacks_shard(shards, NULL, missing))
        return TL_FAIL(error, TL_ERROR_NOT_FOUND, "%s: the shard %s is missing",
                       tl_show_string(folder).text, tl_show_string(missing).text);
    tl_filename first = tl_filename_parse(shards->names[0]);
    bool is_one_set = true;
    for (size_t i = 1; is_one_set && i < shards->count; i++) {
        tl_filename other = tl_filename_parse(shards->names[i]);
        is_one_set = tl_is_same_set(&first, &other);
    }
    if (!is_one_set)
        tl_warn_of_files(
            warner, folder, "",
            "no index or numbering says that these files belong together, and they are "
            "merged into one model:",
            shards);
    return TL_OK;
}

tl_status tl_folder_choose_shards(const char *folder, const tl_listing *files, tl_listing *shards,
                                  tl_warner warner, tl_error *error) {
    *shards = (tl_listing){0};
    if (find_indexes(files, &(const char *){NULL}) > 1)
        return refuse_indexes(folder, files, error);
    tl_listing copies = {0};
    bool works = true;
    for (size_t i = 0; works && i < files->count; i++) {
        tl_filename name = tl_filename_parse(files->names[i]);
        if (name.role == TL_FILE_SHARD)
            works = copy_name(is_second_copy(files, &name) ? &copies : shards, name.text);
    }
    tl_status status = works ? check_shards(folder, shards, warner, error) : tl_fail_memory(error);
    if (status == TL_OK && copies.count > 0)
        tl_warn_of_files(warner, folder, shards->names[0],
                         " is read, and not the second copy of the model in", &copies);
    tl_listing_free(&copies);
    return status;
}

/* Another variant, or a file with another stem such as an optimizer's, is no rival. */
static bool is_rival(const tl_filename *name, const tl_filename *chosen) {
    if (!tl_text_equal(name->variant, chosen->variant))
        return false;
    return name->role == TL_FILE_INDEX ||
           (chosen->role == TL_FILE_INDEX ? tl_text_starts_with(name->stem, chosen->stem)
                                          : tl_text_equal(name->stem, chosen->stem));
}

tl_listing tl_folder_list_rivals(const tl_listing *files, const char *chosen,
                                 const tl_listing *used) {
    tl_filename ours = tl_filename_parse(chosen);
    tl_listing others = {0};
    for (size_t i = 0; i < files->count; i++) {
        tl_filename name = tl_filename_parse(files->names[i]);
        if (strcmp(name.text, chosen) != 0 && is_rival(&name, &ours) &&
            !tl_listing_find(used, name.text))
            copy_name(&others, name.text);
    }
    return others;
}

void tl_folder_explain_stale(const tl_listing *files, const char *index, const tl_listing *named,
                             tl_error *error) {
    tl_filename ours = tl_filename_parse(index);
    char missing[SIBLING_SIZE];
    for (size_t i = 0; i < files->count; i++) {
        tl_filename name = tl_filename_parse(files->names[i]);
        if (name.role != TL_FILE_SHARD || name.number > 1 || !is_same_checkpoint(&name, &ours) ||
            tl_listing_find(named, name.text) || lacks_shard(files, &name, missing))
            continue;
        tl_error_append(error,
                        "; the index looks stale, since the folder has a whole other set, starting "
                        "with %s; remove the index to read that",
                        tl_show_string(name.text).text);
        return;
    }
}
