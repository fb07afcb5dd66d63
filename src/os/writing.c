#include "os/writing.h"

#include <errno.h>
#include <string.h>

#include "os/path.h"
#include "os/system.h"

int tl_write_fully(int descriptor, const void *bytes, size_t size, uint64_t offset) {
    for (size_t done = 0, interruptions = 0; done < size;) {
        ssize_t result =
            tl_sys_write(descriptor, (const char *)bytes + done, size - done, offset + done);
        interruptions = result == -EINTR ? interruptions + 1 : 0;
        if (result > 0)
            done += (size_t)result;
        else if (result != -EINTR || interruptions == TL_MOST_INTERRUPTIONS)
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

int tl_move_exclusively(const char *from, const char *to) {
    int result = tl_sys_link(from, to);
    if (result == 0)
        tl_sys_unlink(from);
    if (result == 0 || result == -EEXIST || result == -ENOENT)
        return result;
    struct statx found;
    result = tl_sys_stat(AT_FDCWD, to, AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC, &found);
    return result == -ENOENT ? tl_sys_rename(from, to) : result == 0 ? -EEXIST : result;
}

/* Only root may give a file away, and some mounts have no modes. Neither is worth a lost save. */
int tl_set_access(int descriptor, uid_t user, gid_t group, mode_t mode) {
    if (tl_sys_set_owner(descriptor, user, group) < 0)
        tl_sys_set_owner(descriptor, (uid_t)-1, group);
    int result = tl_sys_set_mode(descriptor, mode);
    return result == -EPERM || result == -EOPNOTSUPP || result == -ENOSYS ? 0 : result;
}
