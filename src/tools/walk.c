/* The folders of one level are listed in parallel. Those behind links wait until no other is left,
 * so that a folder with several paths goes by its real one. */
#include "tools/walk.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/url.h"
#include "os/file.h"
#include "os/thread_group.h"
#include "store/table.h"

typedef struct folder {
    const char *path; /* It ends with a slash. */
    tl_identity identity;
    tl_contents contents;
    bool is_listed;
} folder;

typedef struct walk {
    tl_table entered;
    tl_listing folders; /* Those that are still to be listed. */
    tl_listing links;
    tl_listing *found;
} walk;

static tl_status list(void *folders, size_t index, tl_error *error) {
    folder *folder = (struct folder *)folders + index;
    tl_status status = tl_folder_sort_out(folder->path, TL_SUFFIX, &folder->contents, error);
    folder->is_listed = status == TL_OK && tl_identify(folder->path, &folder->identity) == 0;
    return status == TL_ERROR_MEMORY ? status : TL_OK;
}

static bool add_paths(tl_listing *paths, const char *parent, const tl_listing *names,
                      const char *end) {
    for (size_t i = 0; i < names->count; i++) {
        if (!tl_listing_adopt(paths, tl_concatenate(parent, names->names[i], end)))
            return false;
    }
    return true;
}

/* Returns false when memory runs out. */
static bool enter(walk *walk, const folder *folder) {
    if (!folder->is_listed)
        return tl_listing_adopt(walk->found, tl_concatenate(folder->path, "", ""));
    uint64_t name[] = {folder->identity.device, folder->identity.inode};
    tl_entry entry = {.key = {name, sizeof name}};
    if (tl_table_find(&walk->entered, entry.key))
        return true;
    return tl_table_put(&walk->entered, &entry) &&
           add_paths(walk->found, folder->path, &folder->contents.files, "") &&
           add_paths(&walk->folders, folder->path, &folder->contents.folders, "/") &&
           add_paths(&walk->links, folder->path, &folder->contents.linked_folders, "/");
}

static tl_status list_level(walk *walk, tl_listing *waiting, size_t threads, tl_error *error) {
    tl_listing level = *waiting;
    *waiting = (tl_listing){0};
    folder *folders = tl_allocate_zeroed(level.count, sizeof *folders);
    for (size_t i = 0; folders && i < level.count; i++)
        folders[i].path = level.names[i];
    tl_status status =
        folders ? tl_run_tasks(&(tl_tasks){list, folders, level.count, .threads = threads}, error)
                : tl_fail_memory(error);
    for (size_t i = 0; folders && i < level.count; i++) {
        if (status == TL_OK && !enter(walk, &folders[i]))
            status = tl_fail_memory(error);
        tl_contents_free(&folders[i].contents);
    }
    free(folders);
    tl_listing_free(&level);
    return status;
}

tl_status tl_walk(const char *path, size_t threads, tl_listing *found, tl_error *error) {
    walk walk = {.found = found};
    size_t before = found->count;
    bool has_slash = tl_has_suffix(path, "/");
    bool is_folder = !tl_is_url(path) && (has_slash || tl_is_folder(path));
    const char *end = is_folder && !has_slash ? "/" : "";
    tl_status status =
        tl_listing_adopt(is_folder ? &walk.folders : found, tl_concatenate(path, end, ""))
            ? TL_OK
            : tl_fail_memory(error);
    while (status == TL_OK && walk.folders.count + walk.links.count > 0)
        status =
            list_level(&walk, walk.folders.count ? &walk.folders : &walk.links, threads, error);
    if (found->count > before)
        qsort(found->names + before, found->count - before, sizeof *found->names,
              tl_compare_strings);
    tl_listing_free(&walk.folders);
    tl_listing_free(&walk.links);
    tl_table_free(&walk.entered);
    return status;
}
