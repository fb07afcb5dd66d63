#include "load/folder.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "load/journal.h"

/* The two numbers in a name such as "model-00002-of-00003.safetensors", of any widths. */
typedef struct numbering {
    const char *name;
    const char *digits; /* Of the first one. */
    const char *rest;   /* What follows them. */
    long number;
    long total;
} numbering;

static const char *digits_before(const char *name, const char *end) {
    const char *start = end;
    while (start > name && start[-1] >= '0' && start[-1] <= '9')
        start--;
    return start < end && end - start <= 9 ? start : NULL;
}

static bool find_numbering(const char *name, numbering *found) {
    const char *total = digits_before(name, name + strlen(name) - strlen(TL_SUFFIX));
    if (!total || total - name < 4 || strncmp(total - 4, "-of-", 4) != 0)
        return false;
    const char *digits = digits_before(name, total - 4);
    if (digits)
        *found =
            (numbering){name, digits, total - 4, strtol(digits, NULL, 10), strtol(total, NULL, 10)};
    return digits != NULL;
}

size_t tl_stem_length(const char *name) {
    numbering found;
    if (!find_numbering(name, &found))
        return strlen(name) - strlen(TL_SUFFIX);
    return (size_t)(found.digits - name) - (found.digits > name && found.digits[-1] == '-');
}

/* "10" does not show whether the one before it is "9" or "09". */
static bool has_sibling(const tl_listing *listing, const numbering *own, long number,
                        char sibling[NAME_MAX + 32]) {
    for (int width = 1; width <= own->rest - own->digits; width++) {
        int length = snprintf(sibling, NAME_MAX + 32, "%.*s%0*ld%s", (int)(own->digits - own->name),
                              own->name, width, number, own->rest);
        if (length <= NAME_MAX && tl_listing_find(listing, sibling))
            return true;
    }
    return false;
}

/* Without an index, only the shards' names can tell that one of them is missing. Most writers
 * count from 1; some count from 0, and of those some give the last number as the total. */
static tl_status check_numbering(const char *folder, const tl_listing *listing, tl_error *error) {
    for (size_t i = 0; i < listing->count; i++) {
        numbering own;
        if (!find_numbering(listing->names[i], &own))
            continue;
        char sibling[NAME_MAX + 32];
        long last = has_sibling(listing, &own, 0, sibling) ? own.total - 1 : own.total;
        if ((own.number > 1 && !has_sibling(listing, &own, own.number - 1, sibling)) ||
            (own.number < last && !has_sibling(listing, &own, own.number + 1, sibling)))
            return TL_FAIL(error, TL_ERROR_NOT_FOUND, "%s: the shard %s is missing",
                           tl_show_string(folder).text, tl_show_string(sibling).text);
    }
    return TL_OK;
}

static tl_status choose_index(const char *folder, tl_listing *listing, tl_error *error) {
    tl_status status = tl_folder_list(folder, TL_INDEX_SUFFIX, listing, error);
    if (status != TL_OK || listing->count < 2)
        return status;
    tl_error_set(error, TL_ERROR_FORMAT, "%s: the folder has several indexes; name one of",
                 tl_show_string(folder).text);
    tl_error_append_listing(error, listing);
    return TL_ERROR_FORMAT;
}

/* The shards of a save that has not committed are no part of the model. */
static tl_status drop_uncommitted(const char *folder, tl_listing *files, tl_error *error) {
    tl_path path = tl_path_join(folder, TL_JOURNAL_NAME);
    tl_file file;
    tl_error cause;
    if (tl_file_open(&file, path.text, 0, NULL, &cause) != TL_OK)
        return cause.status == TL_ERROR_NOT_FOUND || cause.system_code == EACCES
                   ? TL_OK
                   : tl_fail_as(error, &cause);
    tl_journal journal;
    tl_status status = tl_journal_read(&file, &journal, error);
    for (size_t i = 0; i < journal.count; i++) {
        const tl_journal_entry *entry = &journal.entries[i];
        if (entry->role == TL_JOURNAL_NEW_SHARD && tl_journal_finds(entry, folder) != 0)
            tl_listing_drop(files, entry->name);
    }
    free(journal.entries);
    tl_file_close(&file);
    return status;
}

static tl_status choose_among(const char *folder, tl_listing *files, tl_listing *chosen,
                              tl_error *error) {
    if (tl_listing_find(files, TL_SINGLE_NAME))
        return tl_listing_adopt(chosen, tl_concatenate(TL_SINGLE_NAME, "", ""))
                   ? TL_OK
                   : tl_fail_memory(error);
    tl_status status = choose_index(folder, chosen, error);
    if (status != TL_OK || chosen->count > 0)
        return status;
    status = drop_uncommitted(folder, files, error);
    if (status != TL_OK)
        return status;
    if (files->count == 0)
        return TL_FAIL(
            error, TL_ERROR_NOT_FOUND,
            "%s: the folder has no *.safetensors file and no index; if the model is "
            "in a folder below it, name that one, and if it is a .bin, .pt or .gguf file, "
            "look for its safetensors release",
            tl_show_string(folder).text);
    *chosen = *files;
    *files = (tl_listing){0};
    return check_numbering(folder, chosen, error);
}

tl_status tl_folder_choose(const char *folder, tl_listing *listing, tl_error *error) {
    *listing = (tl_listing){0};
    tl_listing files;
    tl_status status = tl_folder_list(folder, TL_SUFFIX, &files, error);
    if (status == TL_OK)
        status = choose_among(folder, &files, listing, error);
    tl_listing_free(&files);
    return status;
}
