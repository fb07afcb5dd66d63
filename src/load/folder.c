#include "load/folder.h"

#include <stdio.h>
#include <strings.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "load/journal.h"

bool tl_has_suffix(const char *name, const char *suffix) {
    size_t length = strlen(name);
    return length >= strlen(suffix) && strcasecmp(name + length - strlen(suffix), suffix) == 0;
}

/* A broken link is no folder. It stays listed, so that opening it says what is missing. */
static bool is_folder(DIR *folder, const struct dirent *entry) {
    struct statx status;
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return tl_sys_stat(dirfd(folder), entry->d_name, 0, &status) == 0 && S_ISDIR(status.stx_mode);
}

bool tl_is_folder(const char *path) {
    struct statx status;
    return tl_sys_stat(AT_FDCWD, path, 0, &status) == 0 && S_ISDIR(status.stx_mode);
}

bool tl_listing_adopt(tl_listing *listing, char *name) {
    char **names = name && listing->count == listing->capacity
                       ? tl_grow(listing->names, &listing->capacity, sizeof *names)
                       : listing->names;
    if (!name || !names) {
        free(name);
        return false;
    }
    listing->names = names;
    names[listing->count++] = name;
    return true;
}

static void sort(tl_listing *listing) {
    if (listing->count > 1)
        qsort(listing->names, listing->count, sizeof *listing->names, tl_compare_strings);
}

/* Returns NULL for an entry that is left out. */
static tl_listing *place_of(DIR *folder, const struct dirent *entry, const char *suffix,
                            tl_contents *contents, bool with_folders) {
    bool matches = tl_has_suffix(entry->d_name, suffix);
    if (entry->d_name[0] == '.' || !(matches || with_folders))
        return NULL;
    if (is_folder(folder, entry))
        return entry->d_type == DT_LNK ? &contents->linked_folders : &contents->folders;
    return matches ? &contents->files : NULL;
}

static tl_status list(const char *path, const char *suffix, tl_contents *contents,
                      bool with_folders, tl_error *error) {
    *contents = (tl_contents){0};
    DIR *folder = NULL;
    int result = tl_sys_open_folder(path, &folder);
    struct dirent *entry = NULL;
    while (result == 0 && (result = tl_sys_read_folder(folder, &entry)) == 0 && entry) {
        tl_listing *listing = place_of(folder, entry, suffix, contents, with_folders);
        if (listing && !tl_listing_adopt(listing, tl_concatenate(entry->d_name, "", "")))
            result = -ENOMEM;
    }
    if (folder)
        closedir(folder);
    if (result < 0)
        return tl_fail_system(error, -result, path, "list the folder");
    sort(&contents->files);
    sort(&contents->folders);
    sort(&contents->linked_folders);
    return TL_OK;
}

tl_status tl_folder_sort_out(const char *path, const char *suffix, tl_contents *contents,
                             tl_error *error) {
    return list(path, suffix, contents, true, error);
}

tl_status tl_folder_list(const char *path, const char *suffix, tl_listing *listing,
                         tl_error *error) {
    tl_contents contents;
    tl_status status = list(path, suffix, &contents, false, error);
    *listing = contents.files;
    contents.files = (tl_listing){0};
    tl_contents_free(&contents);
    return status;
}

void tl_contents_free(tl_contents *contents) {
    tl_listing_free(&contents->files);
    tl_listing_free(&contents->folders);
    tl_listing_free(&contents->linked_folders);
}

void tl_listing_free(tl_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        free(listing->names[i]);
    free(listing->names);
    *listing = (tl_listing){0};
}

void tl_error_append_listing(tl_error *error, const tl_listing *listing) {
    size_t shown = tl_min(listing->count, 12);
    for (size_t i = 0; i < shown; i++)
        tl_error_append(error, "%s %s", i ? "," : "", tl_show_string(listing->names[i]).text);
    if (shown < listing->count)
        tl_error_append(error, " and %zu more", listing->count - shown);
}

static char **find(const tl_listing *listing, const char *name) {
    if (listing->count == 0)
        return NULL;
    return bsearch(&name, listing->names, listing->count, sizeof *listing->names,
                   tl_compare_strings);
}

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
        if (length <= NAME_MAX && find(listing, sibling))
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

static void drop_name(tl_listing *listing, const char *name) {
    char **found = find(listing, name);
    if (!found)
        return;
    free(*found);
    listing->count--;
    memmove(found, found + 1, (size_t)(listing->names + listing->count - found) * sizeof *found);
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
            drop_name(files, entry->name);
    }
    free(journal.entries);
    tl_file_close(&file);
    return status;
}

static tl_status choose_among(const char *folder, tl_listing *files, tl_listing *chosen,
                              tl_error *error) {
    if (find(files, TL_SINGLE_NAME))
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
