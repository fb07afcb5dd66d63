#include "base/storage.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"

int tl_write_fully(int descriptor, const void *bytes, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t result =
            tl_sys_write(descriptor, (const char *)bytes + done, size - done, offset + done);
        if (result > 0)
            done += (size_t)result;
        else if (result != -EINTR)
            return result == 0 ? -ENOSPC : (int)result;
    }
    return 0;
}

int tl_sync_folder(const char *path) {
    int descriptor = tl_sys_open(path, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0)
        return descriptor;
    int result = tl_sys_sync(descriptor);
    tl_sys_close(descriptor);
    return result == -EINVAL || result == -EOPNOTSUPP || result == -ENOSYS ? 0 : result;
}

int tl_make_folders(const char *path, bool sync) {
    struct statx status;
    int result = tl_sys_stat(AT_FDCWD, path, 0, &status);
    if (result != -ENOENT)
        return result == 0 && !S_ISDIR(status.stx_mode) ? -ENOTDIR : result;
    tl_path part = tl_path_join("", path);
    int made = 0;
    for (char *end = part.text; *end;) {
        end = strchrnul(end + 1, '/');
        char separator = *end;
        *end = '\0';
        result = tl_sys_make_folder(part.text, 0777);
        made += result == 0;
        if (result == 0 && sync && (result = tl_sync_folder(tl_path_folder(part.text).text)) < 0)
            tl_sys_remove_folder(part.text);
        else if (result < 0 && tl_sys_stat(AT_FDCWD, part.text, 0, &status) == 0)
            result = 0;
        if (result < 0)
            return result;
        *end = separator;
    }
    return made;
}

/* `like` is the file that it will replace, or NULL. */
static int write_beside(const char *path, const struct statx *like, const void *bytes,
                        size_t size) {
    char name[64];
    snprintf(name, sizeof name, ".tensorlift-%d-%" PRIx64 ".part", gettid(), tl_sys_now());
    tl_path draft = tl_path_join(tl_path_folder(path).text, name);
    int descriptor = tl_sys_open(draft.text, O_WRONLY | O_CREAT | O_EXCL);
    if (descriptor < 0)
        return descriptor;
    if (like)
        tl_sys_set_mode(descriptor, like->stx_mode & 0777);
    int result = tl_write_fully(descriptor, bytes, size, 0);
    if (result == 0)
        result = tl_sys_sync(descriptor);
    int closed = tl_sys_close(descriptor);
    if (result == 0)
        result = closed < 0 ? closed : tl_sys_rename(draft.text, path);
    if (result < 0)
        tl_sys_unlink(draft.text);
    return result;
}

tl_status tl_replace_file(const char *path, bool follows_links, const void *bytes, size_t size,
                          tl_error *error) {
    struct statx old;
    bool exists = tl_sys_stat(AT_FDCWD, path, 0, &old) == 0;
    if (exists && !S_ISREG(old.stx_mode))
        return TL_FAIL(error, TL_ERROR_IO, "%s: cannot write there: this is not a regular file",
                       tl_show_string(path).text);
    tl_path target;
    tl_status status = tl_path_absolute(path, &target, error);
    if (status == TL_OK && follows_links)
        status = tl_path_follow(&target, error);
    int result = status == TL_OK ? write_beside(target.text, exists ? &old : NULL, bytes, size) : 0;
    return result == 0 ? status : tl_fail_system(error, -result, path, "write");
}
