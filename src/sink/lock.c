#include "sink/lock.h"

#include "base/error.h"
#include "base/system.h"

static bool means_no_locks(int result) {
    return result == -ENOLCK || result == -ENOSYS || result == -EOPNOTSUPP || result == -EINVAL;
}

/* Returns 1 for a file that its last holder removed while we waited, or a negative errno. */
static int lock_open_file(tl_file *lock, bool wait, bool *is_locked) {
    int result = tl_sys_flock(lock->descriptor, wait ? LOCK_EX : LOCK_EX | LOCK_NB);
    *is_locked = result == 0;
    if (result < 0 && !means_no_locks(result))
        return result;
    tl_identity now;
    result = tl_identify(lock->path, &now);
    if (result == -ENOENT || (result == 0 && now.inode != lock->identity.inode))
        return 1;
    if (result == 0)
        lock->identity = now;
    return result;
}

tl_status tl_lock_take(tl_file *lock, const char *path, int flags, bool wait, bool *is_locked,
                       tl_error *error) {
    /* Each retry means that another save has finished. The bound is for a mount whose inode
     * numbers are not stable, where the check can never pass and is given up. */
    for (int retries = 1000;; retries--) {
        tl_status status = tl_file_open(lock, path, flags | O_NOFOLLOW, NULL, error);
        if (status != TL_OK)
            return status;
        int result = lock_open_file(lock, wait, is_locked);
        if (result == 0 || (result > 0 && retries == 0))
            return TL_OK;
        tl_file_close(lock);
        if (result < 0)
            return tl_fail_system(error, -result, path, "lock");
    }
}

void tl_lock_release(tl_file *lock, bool remove) {
    if (lock->descriptor < 0)
        return;
    if (remove)
        tl_sys_unlink(lock->path);
    /* Closing would not do it if a forked child, such as a data loader, still has the descriptor.
     */
    tl_sys_flock(lock->descriptor, LOCK_UN);
    tl_file_close(lock);
}
