#include "tools/pull/partial.h"

#include <unistd.h>

#include "base/error.h"
#include "base/heap.h"
#include "os/listing.h"

#define PULL_FOLDER ".tensorlift-pull"

enum {
    NAME_DIGITS = 24 /* Of each of a name's two digests. */
};

tl_status tl_partials_open(tl_partials *partials, const char *folder, tl_error *error) {
    partials->path = tl_path_join(folder, PULL_FOLDER);
    int result = tl_sys_make_folder(partials->path.text, 0700);
    struct statx found;
    if (result == 0 || result == -EEXIST)
        result = tl_sys_stat(AT_FDCWD, partials->path.text, AT_SYMLINK_NOFOLLOW, &found);
    /* Another user could have prepared the bytes. */
    if (result == 0 &&
        (!S_ISDIR(found.stx_mode) || (found.stx_uid != geteuid() && found.stx_mode & 022)))
        result = -EPERM;
    if (result < 0)
        return tl_fail_system(error, -result, partials->path.text, "keep a download there");
    result =
        tl_lock_take_unless_alive(&partials->lock, tl_path_join(partials->path.text, "lock").text);
    if (result == -EWOULDBLOCK || result == -EBUSY)
        return TL_FAIL(error, TL_ERROR_IO, "%s: another pull into this folder is running%s",
                       tl_show_string(folder).text,
                       result == -EBUSY ? ", or was a few seconds ago" : "");
    return result == 0 ? TL_OK : tl_fail_system(error, -result, partials->lock.path.text, "lock");
}

/* Removes the files whose names start with `digits` characters of `ours`, but not that one. */
static void remove_others(const tl_partials *partials, const char *ours, size_t digits) {
    tl_listing files;
    tl_folder_list(partials->path.text, TL_PARTIAL_SUFFIX, &files, NULL);
    for (size_t i = 0; i < files.count; i++) {
        tl_path other = tl_path_join(partials->path.text, files.names[i]);
        if (strncmp(files.names[i], ours, digits) == 0 && strcmp(files.names[i], ours) != 0)
            tl_remove_partial(other.text);
    }
    tl_listing_free(&files);
}

tl_status tl_partials_add(const tl_partials *partials, const char *name, tl_download *download,
                          tl_error *error) {
    char digest[TL_SHA256_DIGITS + 1];
    tl_status status = tl_sha256_of(tl_text_of(name), digest, error);
    if (status != TL_OK)
        return status;
    download->path = tl_format("%s/%.*s-%.*s" TL_PARTIAL_SUFFIX, partials->path.text, NAME_DIGITS,
                               digest, NAME_DIGITS, download->version.id);
    if (!download->path)
        return tl_fail_memory(error);
    remove_others(partials, tl_path_name(download->path), NAME_DIGITS);
    return TL_OK;
}

void tl_partials_discard(const tl_partials *partials) {
    if (tl_lock_is_held(&partials->lock))
        remove_others(partials, "", 0);
}

void tl_partials_close(tl_partials *partials) {
    if (!tl_lock_is_held(&partials->lock))
        return;
    tl_lock_release(&partials->lock, true);
    tl_sys_remove_folder(partials->path.text);
}
