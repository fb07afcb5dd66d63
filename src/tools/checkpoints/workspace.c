#include "tools/checkpoints/workspace.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "os/listing.h"
#include "os/writing.h"
#include "save/sink/scratch.h"

#define PREFIX ".tensorlift-step-"
#define LOCK_NAME "lock"

enum {
    NAME_DIGITS = 16
};

bool tl_workspace_remove(tl_workspace *workspace, const char *folder) {
    char name[32];
    snprintf(name, sizeof name, "removed-%u", workspace->removed++);
    tl_path moved = tl_path_join(workspace->path.text, name);
    if (!workspace->path.text[0] || tl_sys_rename(folder, moved.text) < 0)
        return false;
    tl_remove_tree(moved.text);
    return true;
}

static bool is_abandoned(const char *parent, const char *name) {
    tl_text rest = tl_text_of(name);
    tl_path path = tl_path_join(parent, name);
    struct statx found;
    tl_lock lock;
    if (!tl_take_word(&rest, PREFIX) || !tl_is_hex(rest.data, NAME_DIGITS) ||
        tl_sys_stat(AT_FDCWD, path.text, AT_SYMLINK_NOFOLLOW, &found) < 0 ||
        !S_ISDIR(found.stx_mode) || !tl_has_trusted_owner(&found, parent) ||
        tl_lock_take_unless_alive(&lock, tl_path_join(path.text, LOCK_NAME).text) < 0)
        return false;
    tl_lock_release(&lock, false);
    return true;
}

/* The rename makes an owner fail that was only presumed dead. */
static void sweep(tl_workspace *workspace, const char *parent) {
    tl_listing names;
    tl_folder_list_all(parent, &names, NULL);
    tl_listing_drop(&names, tl_path_name(workspace->path.text));
    for (size_t i = 0; i < names.count; i++) {
        tl_path path = tl_path_join(parent, names.names[i]);
        if (is_abandoned(parent, names.names[i]) && !tl_workspace_remove(workspace, path.text))
            tl_remove_tree(path.text);
    }
    tl_listing_free(&names);
}

static int create(tl_workspace *workspace, const char *parent) {
    char name[sizeof PREFIX + NAME_DIGITS];
    snprintf(name, sizeof name, PREFIX "%0*" PRIx64, NAME_DIGITS, tl_sys_random());
    tl_path path = tl_path_join(parent, name);
    int result = tl_sys_make_folder(path.text, 0777);
    if (result == 0)
        result =
            tl_lock_take(&workspace->lock, tl_path_join(path.text, LOCK_NAME).text, TL_LOCK_NEW);
    if (result == 0)
        workspace->path = path;
    else
        tl_sys_remove_folder(path.text);
    return result;
}

/* A killed save may have filled the disk, so the sweep does not wait for a folder of our own. */
tl_status tl_workspace_open(tl_workspace *workspace, const char *parent, tl_error *error) {
    int result = tl_make_folders(parent, true);
    if (result < 0)
        return tl_fail_system(error, -result, parent, "make the folder");
    result = create(workspace, parent);
    sweep(workspace, parent);
    if (result < 0)
        result = create(workspace, parent);
    return result == 0 ? TL_OK : tl_fail_system(error, -result, parent, "create a folder there");
}

void tl_workspace_close(tl_workspace *workspace) {
    if (!workspace->path.text[0])
        return;
    tl_lock_release(&workspace->lock, true);
    tl_remove_tree(workspace->path.text);
    workspace->path.text[0] = '\0';
}
