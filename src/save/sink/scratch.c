#include "save/sink/scratch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "os/listing.h"
#include "os/writing.h"

#define LOCK_NAME "lock"
#define SLOT_PREFIX ".tensorlift-"
#define PART_SUFFIX ".part"

/* Leftovers are in nobody's way, so this is long enough for any stall or skewed clock. */
#define IDLE_TIME (3600 * TL_SECOND)

enum {
    MOST_SLOTS = 1 << 16,
    MOST_LOST_SLOTS = 64, /* That we make, and another save takes first. */
    LOOK_AHEAD = 4,       /* The search for leftovers ends after this many free names in a row. */
    NAME_DIGITS = 16,
    REMOVAL_TRIES = 7,
};

static tl_path slot_path(const char *parent, unsigned number) {
    char name[32];
    snprintf(name, sizeof name, SLOT_PREFIX "%u", number);
    return tl_path_join(parent, name);
}

static bool is_random_name(const char *name) {
    return strlen(name) == NAME_DIGITS && strspn(name, "0123456789abcdef") == NAME_DIGITS;
}

/* Returns whether they all went. */
static bool unlink_all(const char *folder, const tl_listing *files) {
    bool are_gone = true;
    for (size_t i = 0; i < files->count; i++) {
        int result = tl_sys_unlink(tl_path_join(folder, files->names[i]).text);
        are_gone &= result == 0 || result == -ENOENT;
    }
    return are_gone;
}

/* A network mount keeps an unlinked file under a hidden name until a moment after it is closed, and
 * an owner that still runs may add a file. So this tries a few times, for a tenth of a second. */
static int remove_folder(const char *path, bool with_files) {
    int result = tl_sys_remove_folder(path);
    for (unsigned tries = 0; tries < REMOVAL_TRIES && (result == -ENOTEMPTY || result == -EEXIST);
         tries++) {
        tl_listing files;
        tl_folder_list(path, with_files ? PART_SUFFIX : "", &files, NULL);
        bool is_cleared = with_files ? unlink_all(path, &files) : files.count == 0;
        if (is_cleared && files.count == 0)
            tl_sys_sleep(TL_SECOND / 1000 << tries);
        tl_listing_free(&files);
        if (!is_cleared)
            break;
        result = tl_sys_remove_folder(path);
    }
    return result == -ENOENT ? 0 : result;
}

/* Version 1.0 has its files in the slot itself. Returns whether all is gone. */
static bool empty_slot(const char *slot) {
    tl_contents contents;
    bool is_empty = tl_folder_sort_out(slot, PART_SUFFIX, &contents, NULL) == TL_OK;
    is_empty &= unlink_all(slot, &contents.files);
    for (size_t i = 0; i < contents.folders.count; i++) {
        const char *name = contents.folders.names[i];
        is_empty &=
            !is_random_name(name) || remove_folder(tl_path_join(slot, name).text, true) == 0;
    }
    tl_contents_free(&contents);
    return is_empty;
}

/* The lock of a slot that is not empty stays, to say whose leftovers those are. */
static void release_slot(const char *slot, tl_lock *lock, bool is_empty) {
    tl_lock_release(lock, is_empty);
    if (is_empty && lock->mount->kind == TL_MOUNT_NETWORK)
        remove_folder(slot, false);
    else if (is_empty)
        tl_sys_remove_folder(slot);
}

static bool is_old(const char *path) {
    tl_identity file;
    return tl_identify(path, &file) == 0 && file.modified + IDLE_TIME < tl_sys_date();
}

static bool is_idle(const char *slot) {
    tl_listing files;
    bool is_idle = tl_folder_list(slot, "", &files, NULL) == TL_OK;
    for (size_t i = 0; is_idle && i < files.count; i++)
        is_idle = is_old(tl_path_join(slot, files.names[i]).text);
    tl_listing_free(&files);
    return is_idle;
}

bool tl_has_trusted_owner(const struct statx *file, const char *parent) {
    struct statx around;
    return file->stx_uid == geteuid() ||
           (tl_sys_stat(AT_FDCWD, parent, 0, &around) == 0 && !(around.stx_mode & S_ISVTX));
}

/* Its owner is on the machine that has the disk, whose locks a network mount may not see. */
static void remove_bare(const char *slot, const char *parent) {
    if (tl_mount_at(parent)->kind != TL_MOUNT_NETWORK)
        tl_lock_remove_if_dead(slot);
    else if (is_old(slot))
        tl_sys_unlink(slot);
}

/* Returns whether the slot is empty and ours. */
static bool reuse_slot(const char *slot, const char *parent, tl_lock *lock) {
    struct statx found;
    if (tl_sys_stat(AT_FDCWD, slot, AT_SYMLINK_NOFOLLOW, &found) < 0 ||
        !tl_has_trusted_owner(&found, parent))
        return false;
    if (S_ISREG(found.stx_mode))
        remove_bare(slot, parent);
    tl_path path = tl_path_join(slot, LOCK_NAME);
    int result = S_ISDIR(found.stx_mode) ? tl_lock_take(lock, path.text, TL_LOCK_DEAD) : -ENOTDIR;
    if (result == -EBUSY && is_idle(slot))
        result = tl_lock_take(lock, path.text, TL_LOCK_UNKNOWN);
    if (result < 0 || empty_slot(slot))
        return result == 0;
    tl_lock_release(lock, false);
    return false;
}

/* Returns 0 if the slot is ours; -EEXIST if it is another's; -EWOULDBLOCK if we made it, and
 * another save took it for a leftover before we locked it; or another negative errno. */
static int take_slot(tl_scratch *scratch, const char *parent) {
    const char *slot = scratch->slot.text;
    int result = tl_sys_make_folder(slot, 0700);
    if (result < 0)
        return result == -EEXIST && reuse_slot(slot, parent, &scratch->lock) ? 0 : result;
    result = tl_lock_take(&scratch->lock, tl_path_join(slot, LOCK_NAME).text, TL_LOCK_NEW);
    if (result < 0)
        tl_sys_remove_folder(slot);
    /* By now the name may even be a third save's bare file. */
    return result == -EEXIST || result == -ENOENT || result == -ENOTDIR ? -EWOULDBLOCK : result;
}

/* Only a lock that every other save sees can tell that a bare slot is in use. */
static bool take_bare_slot(tl_scratch *scratch) {
    tl_lock *lock = &scratch->lock;
    if (tl_lock_take(lock, scratch->slot.text, TL_LOCK_NEW) < 0)
        return false;
    scratch->is_bare = lock->is_locked && lock->mount->kind != TL_MOUNT_NETWORK;
    if (!scratch->is_bare)
        tl_lock_release(lock, true);
    return scratch->is_bare;
}

static int find_slot(tl_scratch *scratch, const char *parent, bool may_be_bare,
                     tl_canceller *canceller, unsigned *number) {
    for (unsigned lost = 0; *number < MOST_SLOTS && lost < MOST_LOST_SLOTS; ++*number) {
        if (!tl_should_continue(canceller))
            return -ECANCELED;
        scratch->slot = slot_path(parent, *number);
        int result = may_be_bare && take_bare_slot(scratch) ? 0 : take_slot(scratch, parent);
        if (result != -EEXIST && result != -EWOULDBLOCK)
            return result;
        lost += result == -EWOULDBLOCK;
    }
    return -EBUSY;
}

static void sweep_from(const char *parent, unsigned number, tl_canceller *canceller) {
    for (unsigned misses = 0;
         misses < LOOK_AHEAD && number < MOST_SLOTS && tl_should_continue(canceller); number++) {
        tl_path slot = slot_path(parent, number);
        tl_identity found;
        tl_lock lock;
        misses = tl_identify(slot.text, &found) == 0 ? 0 : misses + 1;
        if (misses == 0 && reuse_slot(slot.text, parent, &lock))
            release_slot(slot.text, &lock, true);
    }
}

/* Finds out before a checkpoint is written whether it could be committed. */
static int try_renaming(tl_scratch *scratch) {
    tl_path from = tl_path_join(scratch->slot.text, "rename-from");
    tl_path to = tl_path_join(scratch->slot.text, "rename-to");
    int result = tl_sys_open(from.text, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
    if (result < 0)
        return result;
    tl_sys_close(result);
    result = tl_sys_rename(from.text, to.text);
    scratch->cannot_unlink = tl_sys_unlink(result == 0 ? to.text : from.text) == -EPERM;
    return result == -ENOSYS || result == -EPERM || result == -EXDEV ? -EOPNOTSUPP : result;
}

int tl_scratch_open(tl_scratch *scratch, const char *parent, bool needs_one_file,
                    tl_canceller *canceller) {
    unsigned number = 0;
    bool may_be_bare = needs_one_file && tl_mount_at(parent)->kind != TL_MOUNT_NETWORK;
    int result = find_slot(scratch, parent, may_be_bare, canceller, &number);
    if (result < 0)
        return result;
    sweep_from(parent, number + 1, canceller);
    if (scratch->is_bare)
        return canceller->is_cancelled ? -ECANCELED : 0;
    snprintf(scratch->id, sizeof scratch->id, "%u-%0*" PRIx64, number, NAME_DIGITS,
             tl_sys_random());
    scratch->path = tl_path_join(scratch->slot.text, strchr(scratch->id, '-') + 1);
    result = canceller->is_cancelled ? -ECANCELED : tl_sys_make_folder(scratch->path.text, 0700);
    return result == 0 && scratch->lock.mount->is_emulated ? try_renaming(scratch) : result;
}

void tl_scratch_close(tl_scratch *scratch) {
    tl_lock *lock = &scratch->lock;
    if (!tl_lock_is_held(lock))
        return;
    /* Once a bare file is committed, or a folder revoked, the slot may be another save's. */
    tl_identity found;
    bool is_ours = tl_identify(lock->path.text, &found) == 0 &&
                   (found.inode == lock->file.identity.inode || lock->mount->is_emulated);
    if (scratch->is_bare)
        tl_lock_release(lock, is_ours);
    else
        release_slot(scratch->slot.text, lock,
                     remove_folder(scratch->path.text, true) == 0 && is_ours);
}

tl_path tl_scratch_file(const tl_scratch *scratch, size_t number) {
    if (scratch->is_bare)
        return scratch->slot;
    char name[32];
    snprintf(name, sizeof name, "%zu" PART_SUFFIX, number);
    return tl_path_join(scratch->path.text, name);
}

bool tl_scratch_is_revoked(const tl_scratch *scratch) {
    tl_identity found;
    int result = scratch->is_bare ? 0 : tl_identify(scratch->path.text, &found);
    return result == -ENOENT || result == -ESTALE;
}

int tl_scratch_remove(const tl_scratch *scratch, const char *path) {
    tl_path moved = tl_scratch_file(scratch, TL_SCRATCH_REMOVED);
    int result = tl_sys_rename(path, moved.text);
    if (result == 0)
        tl_sys_unlink(moved.text);
    else if (tl_scratch_is_revoked(scratch))
        return -ECANCELED;
    return result == -ENOENT ? 0 : result;
}

void tl_scratch_share(const tl_scratch *scratch, const struct statx *parent) {
    mode_t mode =
        0700 | (parent->stx_mode & S_IWGRP ? 070 : 0) | (parent->stx_mode & S_IWOTH ? 07 : 0);
    const char *const folders[] = {scratch->slot.text, scratch->path.text};
    if (mode == 0700 && parent->stx_uid == geteuid())
        return;
    tl_set_access(scratch->lock.file.descriptor, parent->stx_uid, parent->stx_gid, mode & 0666);
    for (size_t i = 0; i < 2; i++) {
        int descriptor = tl_sys_open(folders[i], O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
        if (descriptor < 0)
            continue;
        tl_set_access(descriptor, parent->stx_uid, parent->stx_gid, mode);
        tl_sys_close(descriptor);
    }
}

/* Returns false for an id that no save would have. */
static bool locate(const char *parent, const char *id, tl_path *slot, tl_path *path) {
    tl_text rest = tl_text_of(id);
    uint64_t number = 0;
    if (!tl_take_number(&rest, &number) || number >= MOST_SLOTS || !tl_take_word(&rest, "-") ||
        !is_random_name(rest.data))
        return false;
    *slot = slot_path(parent, (unsigned)number);
    *path = tl_path_join(slot->text, rest.data);
    return true;
}

int tl_scratch_probe(const char *parent, const char *id, uint64_t *heartbeat) {
    tl_path slot;
    tl_path path;
    tl_identity found;
    if (!locate(parent, id, &slot, &path) || tl_identify(path.text, &found) == -ENOENT)
        return 0;
    return tl_lock_probe(tl_path_join(slot.text, LOCK_NAME).text, heartbeat);
}

int tl_scratch_revoke(const char *parent, const char *id) {
    tl_path slot;
    tl_path path;
    return locate(parent, id, &slot, &path) ? remove_folder(path.text, true) : 0;
}
