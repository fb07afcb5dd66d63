#include "os/listing.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "os/system.h"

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

void tl_listing_sort(tl_listing *listing) {
    if (listing->count > 1)
        qsort(listing->names, listing->count, sizeof *listing->names, tl_compare_strings);
}

/* Files are chosen by one of the first two. */
typedef struct selection {
    const char *suffix;
    bool (*is_wanted)(const char *name);
    bool with_folders;
    bool mixes_folders; /* With the files. */
} selection;

/* Returns NULL for an entry that is left out. */
static tl_listing *listing_for(DIR *folder, const struct dirent *entry, selection selection,
                               tl_contents *contents) {
    const char *name = entry->d_name;
    bool is_visible = name[0] != '.';
    bool matches = selection.is_wanted ? selection.is_wanted(name)
                                       : is_visible && tl_has_suffix(name, selection.suffix);
    if (!matches && !(selection.with_folders && is_visible))
        return NULL;
    if (!selection.mixes_folders && is_folder(folder, entry))
        return entry->d_type == DT_LNK ? &contents->linked_folders : &contents->folders;
    return matches ? &contents->files : NULL;
}

static tl_status list(const char *path, selection selection, tl_contents *contents,
                      tl_error *error) {
    *contents = (tl_contents){0};
    DIR *folder = NULL;
    int result = tl_sys_open_folder(path, &folder);
    struct dirent *entry = NULL;
    while (result == 0 && (result = tl_sys_read_folder(folder, &entry)) == 0 && entry) {
        tl_listing *listing = listing_for(folder, entry, selection, contents);
        if (listing && !tl_listing_adopt(listing, tl_concatenate(entry->d_name, "", "")))
            result = -ENOMEM;
    }
    if (folder)
        closedir(folder);
    if (result < 0)
        return tl_fail_system(error, -result, path, "list the folder");
    tl_listing_sort(&contents->files);
    tl_listing_sort(&contents->folders);
    tl_listing_sort(&contents->linked_folders);
    return TL_OK;
}

tl_status tl_folder_sort_out(const char *path, const char *suffix, tl_contents *contents,
                             tl_error *error) {
    return list(path, (selection){suffix, .with_folders = true}, contents, error);
}

static tl_status list_files(const char *path, selection selection, tl_listing *listing,
                            tl_error *error) {
    tl_contents contents;
    tl_status status = list(path, selection, &contents, error);
    *listing = contents.files;
    contents.files = (tl_listing){0};
    tl_contents_free(&contents);
    return status;
}

tl_status tl_folder_list(const char *path, const char *suffix, tl_listing *listing,
                         tl_error *error) {
    return list_files(path, (selection){.suffix = suffix}, listing, error);
}

tl_status tl_folder_filter(const char *path, bool (*is_wanted)(const char *name),
                           tl_listing *listing, tl_error *error) {
    return list_files(path, (selection){.is_wanted = is_wanted}, listing, error);
}

static bool is_entry(const char *name) {
    return strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

tl_status tl_folder_list_all(const char *path, tl_listing *listing, tl_error *error) {
    return list_files(path, (selection){.is_wanted = is_entry, .mixes_folders = true}, listing,
                      error);
}

/* NOLINTNEXTLINE(misc-no-recursion): the length of a path bounds the depth. */
void tl_remove_tree(const char *path) {
    struct statx found;
    if (tl_sys_stat(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, &found) < 0 || !S_ISDIR(found.stx_mode)) {
        tl_sys_unlink(path);
        return;
    }
    tl_listing names;
    tl_folder_list_all(path, &names, NULL);
    for (size_t i = 0; i < names.count; i++) {
        char *inner = tl_concatenate(path, "/", names.names[i]);
        if (inner)
            tl_remove_tree(inner);
        free(inner);
    }
    tl_listing_free(&names);
    tl_sys_remove_folder(path);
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

bool tl_listing_equal(const tl_listing *a, const tl_listing *b) {
    bool is_equal = a->count == b->count;
    for (size_t i = 0; is_equal && i < a->count; i++)
        is_equal = strcmp(a->names[i], b->names[i]) == 0;
    return is_equal;
}

char **tl_listing_find(const tl_listing *listing, const char *name) {
    if (listing->count == 0)
        return NULL;
    return bsearch(&name, listing->names, listing->count, sizeof *listing->names,
                   tl_compare_strings);
}

void tl_listing_drop(tl_listing *listing, const char *name) {
    char **found = tl_listing_find(listing, name);
    if (!found)
        return;
    free(*found);
    listing->count--;
    memmove(found, found + 1, (size_t)(listing->names + listing->count - found) * sizeof *found);
}
