#include "save/sink/lock.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "os/writing.h"

#define HEARTBEAT_INTERVAL (TL_HEARTBEAT_TIMEOUT / 5)

/* Two lines that name one mount of one boot of one machine. It is empty for a local mount. */
typedef struct stamp {
    char text[80];
} stamp;

static stamp own_stamp(const tl_lock *lock) {
    stamp stamp = {""};
    char boot[40] = "";
    if (lock->mount->kind == TL_MOUNT_NETWORK) {
        if (!tl_read_setting("/proc/sys/kernel/random/boot_id", boot, sizeof boot))
            snprintf(boot, sizeof boot, "%" PRIx64 "\n", tl_sys_random());
        snprintf(stamp.text, sizeof stamp.text, "%s%" PRIx64 "\n", boot,
                 lock->file.identity.device);
    }
    return stamp;
}

/* Whether the owner's lock is one that we would see. */
static bool has_own_stamp(const tl_lock *lock) {
    stamp found = {""};
    ssize_t size = tl_sys_read(lock->file.descriptor,
                               &(struct iovec){found.text, sizeof found.text - 1}, 1, 0, 0);
    if (!strchr(found.text, '\n'))
        return size >= 0 && lock->mount->kind != TL_MOUNT_NETWORK;
    return strcmp(found.text, own_stamp(lock).text) == 0;
}

/* It sets the mount only if it succeeds. */
static int open_file(tl_lock *lock, int flags) {
    tl_error cause;
    if (tl_file_open(&lock->file, lock->path.text, flags | O_NOFOLLOW, NULL, &cause) != TL_OK)
        return cause.system_code                  ? -cause.system_code
               : cause.status == TL_ERROR_CHANGED ? -ENOENT
                                                  : -EIO;
    lock->mount = tl_mount_of(lock->file.descriptor);
    return 0;
}

/* Returns -EBUSY on a mount that has no locks. */
static int try_lock(const tl_lock *lock, int operation) {
    int result = tl_sys_flock(lock->file.descriptor, operation | LOCK_NB);
    bool has_none =
        result == -ENOLCK || result == -ENOSYS || result == -EOPNOTSUPP || result == -EINVAL;
    return has_none ? -EBUSY : result;
}

/* Its last owner may have removed the file after we opened it. On a network mount, where inode
 * numbers need not last, that owner has also taken its stamp out. */
static bool is_still_linked(const tl_lock *lock, bool was_stamped) {
    if (lock->mount->kind == TL_MOUNT_NETWORK)
        return !was_stamped || has_own_stamp(lock);
    tl_identity now;
    return tl_identify(lock->path.text, &now) == 0 && now.inode == lock->file.identity.inode;
}

static void *send_heartbeats(void *argument) {
    tl_lock *lock = argument;
    for (;;) {
        struct timespec due = tl_sys_deadline(HEARTBEAT_INTERVAL);
        if (sem_timedwait(&lock->stop, &due) == 0)
            return NULL;
        tl_sys_touch(lock->file.descriptor);
    }
}

static int write_owner(tl_lock *lock) {
    stamp stamp = own_stamp(lock);
    int result = lock->file.identity.size > 0 ? tl_sys_truncate(lock->file.descriptor, 0) : 0;
    if (result == 0)
        result = tl_write_fully(lock->file.descriptor, stamp.text, strlen(stamp.text), 0);
    if (result == 0 && (stamp.text[0] || !lock->is_locked) && sem_init(&lock->stop, 0, 0) == 0)
        tl_thread_group_start(&lock->heartbeat, 1, send_heartbeats, lock, NULL);
    return result;
}

static int acquire(tl_lock *lock, bool needs_proof) {
    if (needs_proof && !has_own_stamp(lock))
        return -EBUSY;
    int result = try_lock(lock, LOCK_EX);
    if (result < 0 && (result != -EBUSY || needs_proof))
        return result;
    lock->is_locked = result == 0;
    return is_still_linked(lock, needs_proof) ? write_owner(lock) : -EWOULDBLOCK;
}

int tl_lock_take(tl_lock *lock, const char *path, tl_lock_mode mode) {
    *lock = (tl_lock){.path = tl_path_join("", path)};
    int result = open_file(lock, O_RDWR | O_CREAT | O_EXCL);
    bool is_new = result == 0;
    if (result == -EEXIST && mode != TL_LOCK_NEW)
        result = open_file(lock, O_RDWR);
    if (lock->mount)
        result = acquire(lock, !is_new && mode == TL_LOCK_DEAD);
    if (result < 0)
        tl_lock_release(lock, is_new && result != -EWOULDBLOCK);
    return result;
}

int tl_lock_take_unless_alive(tl_lock *lock, const char *path) {
    int result = tl_lock_take(lock, path, TL_LOCK_DEAD);
    tl_identity found;
    if (result == -EBUSY && tl_identify(path, &found) == 0 &&
        found.modified + TL_HEARTBEAT_TIMEOUT < tl_sys_date())
        result = tl_lock_take(lock, path, TL_LOCK_UNKNOWN);
    return result;
}

int tl_lock_probe(const char *path, uint64_t *heartbeat) {
    tl_lock lock = {.path = tl_path_join("", path)};
    tl_identity found = {0};
    int result = tl_identify(path, &found);
    *heartbeat = found.modified;
    if (result == 0)
        result = open_file(&lock, O_RDONLY);
    if (!lock.mount)
        return result;
    result = try_lock(&lock, LOCK_SH);
    if (result == 0 && !has_own_stamp(&lock))
        result = -EBUSY;
    tl_lock_release(&lock, false);
    return result;
}

void tl_lock_remove_if_dead(const char *path) {
    tl_lock lock = {.path = tl_path_join("", path)};
    if (open_file(&lock, O_RDONLY) == 0 && lock.mount)
        tl_lock_release(&lock, try_lock(&lock, LOCK_EX) == 0 && is_still_linked(&lock, false));
}

void tl_lock_release(tl_lock *lock, bool remove) {
    if (!tl_lock_is_held(lock))
        return;
    if (lock->heartbeat.count > 0)
        sem_post(&lock->stop);
    tl_thread_group_join(&lock->heartbeat);
    if (remove && tl_sys_unlink(lock->path.text) == 0 && lock->mount->kind == TL_MOUNT_NETWORK)
        tl_sys_truncate(lock->file.descriptor, 0);
    /* Closing would not do it if a forked child, such as a data loader, still has the descriptor.
     */
    tl_sys_flock(lock->file.descriptor, LOCK_UN);
    tl_file_close(&lock->file);
}
