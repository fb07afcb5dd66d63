#include "sink/scratch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/listing.h"
#include "base/mount.h"
#include "base/system.h"
#include "base/writing.h"
#include "sink/lock.h"

#define LOCK_NAME "lock"

enum {
    MOST_SLOTS = 1 << 16,
    LOOK_AHEAD = 4, /* The search for leftovers ends after this many free names in a row. */
    IDLE_SECONDS = 3600,
};

typedef struct boot {
    char id[48];
} boot;

static boot read_boot(const char *path) {
    boot boot = {""};
    tl_read_setting(path, boot.id, sizeof boot.id);
    return boot;
}

static boot this_boot(void) {
    return read_boot("/proc/sys/kernel/random/boot_id");
}

static bool is_idle(const tl_scratch *scratch) {
    tl_listing files;
    bool is_idle = tl_folder_list(scratch->path.text, "", &files, NULL) == TL_OK;
    for (size_t i = 0; is_idle && i < files.count; i++) {
        tl_identity file;
        is_idle = tl_identify(tl_path_join(scratch->path.text, files.names[i]).text, &file) == 0 &&
                  (time_t)(file.modified / TL_SECOND) < time(NULL) - IDLE_SECONDS;
    }
    tl_listing_free(&files);
    return is_idle;
}

/* Some network mounts keep their locks to each machine. There, getting the lock proves its holder
 * dead only if that ran on this machine, which the lock file tells. */
static bool is_abandoned(const tl_scratch *scratch, bool is_locked) {
    if (is_locked && tl_mount_of(scratch->lock.descriptor)->kind != TL_MOUNT_NETWORK)
        return true;
    boot theirs = read_boot(scratch->lock_path.text);
    return (is_locked && theirs.id[0] && strcmp(theirs.id, this_boot().id) == 0) ||
           is_idle(scratch);
}

/* Where anyone may create files, as in /tmp, another user's folder may be a trap. */
static bool is_trustworthy(const struct statx *slot, const char *parent) {
    struct statx around;
    return slot->stx_uid == geteuid() ||
           (tl_sys_stat(AT_FDCWD, parent, 0, &around) == 0 && !(around.stx_mode & S_ISVTX));
}

static void empty(const tl_scratch *scratch) {
    tl_listing files;
    tl_folder_list(scratch->path.text, ".part", &files, NULL);
    for (size_t i = 0; i < files.count; i++)
        tl_sys_unlink(tl_path_join(scratch->path.text, files.names[i]).text);
    tl_listing_free(&files);
}

static void name_slot(tl_scratch *scratch, const char *parent, unsigned number) {
    char name[32];
    snprintf(name, sizeof name, ".tensorlift-%u", number);
    scratch->path = tl_path_join(parent, name);
    scratch->lock_path = tl_path_join(scratch->path.text, LOCK_NAME);
    scratch->lock.descriptor = -1;
    scratch->is_bare = false;
}

static void remove_bare(tl_scratch *scratch) {
    bool is_locked = false;
    if (tl_lock_take(&scratch->lock, scratch->path.text, O_RDONLY, false, &is_locked, NULL) ==
        TL_OK)
        tl_lock_release(&scratch->lock, is_locked);
}

/* A bare slot that a killed save left is removed, and not taken. */
static bool take_over(tl_scratch *scratch, const char *parent) {
    struct statx slot;
    bool is_locked = false;
    if (tl_sys_stat(AT_FDCWD, scratch->path.text, AT_SYMLINK_NOFOLLOW, &slot) < 0 ||
        !is_trustworthy(&slot, parent))
        return false;
    if (S_ISREG(slot.stx_mode))
        remove_bare(scratch);
    if (!S_ISDIR(slot.stx_mode) || tl_lock_take(&scratch->lock, scratch->lock_path.text,
                                                O_RDWR | O_CREAT, false, &is_locked, NULL) != TL_OK)
        return false;
    if (!is_abandoned(scratch, is_locked)) {
        tl_lock_release(&scratch->lock, false);
        return false;
    }
    empty(scratch);
    return true;
}

/* Returns 1 if the slot is ours, 0 if it is another's, or a negative errno. */
static int claim(tl_scratch *scratch, const char *parent) {
    int result = tl_sys_make_folder(scratch->path.text, 0700);
    if (result < 0)
        return result == -EEXIST ? take_over(scratch, parent) : result;
    bool is_locked = false;
    tl_error cause;
    if (tl_lock_take(&scratch->lock, scratch->lock_path.text, O_RDWR | O_CREAT, false, &is_locked,
                     &cause) == TL_OK)
        return 1;
    /* Another save may have taken it for a leftover, in the moment before we locked it. */
    if (cause.system_code == EWOULDBLOCK || cause.status == TL_ERROR_NOT_FOUND)
        return 0;
    tl_sys_remove_folder(scratch->path.text);
    return cause.system_code ? -cause.system_code : -EIO;
}

/* Only a lock that every other save sees can tell that a bare slot is in use. */
static bool claim_bare(tl_scratch *scratch) {
    bool is_locked = false;
    if (tl_lock_take(&scratch->lock, scratch->path.text, O_RDWR | O_CREAT | O_EXCL, false,
                     &is_locked, NULL) != TL_OK)
        return false;
    scratch->is_bare = is_locked && tl_mount_of(scratch->lock.descriptor)->kind != TL_MOUNT_NETWORK;
    if (!scratch->is_bare)
        tl_lock_release(&scratch->lock, true);
    return scratch->is_bare;
}

static void sweep_from(const char *parent, unsigned number) {
    tl_scratch other;
    tl_identity found;
    for (unsigned misses = 0; misses < LOOK_AHEAD; number++) {
        name_slot(&other, parent, number);
        misses = tl_identify(other.path.text, &found) == 0 ? 0 : misses + 1;
        if (misses == 0 && take_over(&other, parent))
            tl_scratch_close(&other);
    }
}

int tl_scratch_open(tl_scratch *scratch, const char *parent, bool needs_one_file) {
    int result = 0;
    unsigned number = 0;
    while (result == 0 && number < MOST_SLOTS) {
        name_slot(scratch, parent, number++);
        result = needs_one_file && claim_bare(scratch) ? 1 : claim(scratch, parent);
    }
    if (result <= 0)
        return result < 0 ? result : -EEXIST;
    scratch->token = tl_sys_now() ^ (uint64_t)getpid() << 40;
    sweep_from(parent, number);
    if (scratch->is_bare || tl_mount_of(scratch->lock.descriptor)->kind != TL_MOUNT_NETWORK)
        return 0;
    boot boot = this_boot();
    return tl_write_fully(scratch->lock.descriptor, boot.id, strlen(boot.id), 0);
}

void tl_scratch_close(tl_scratch *scratch) {
    if (scratch->lock.descriptor < 0)
        return;
    if (scratch->is_bare) {
        /* Once the file is committed, its name may be another save's. */
        tl_identity found;
        tl_lock_release(&scratch->lock, tl_identify(scratch->path.text, &found) == 0 &&
                                            found.inode == scratch->lock.identity.inode);
        return;
    }
    empty(scratch);
    tl_lock_release(&scratch->lock, true);
    tl_sys_remove_folder(scratch->path.text);
}

tl_path tl_scratch_file(const tl_scratch *scratch, size_t number) {
    if (scratch->is_bare)
        return scratch->path;
    char name[64];
    snprintf(name, sizeof name, "%016" PRIx64 "-%zu.part", scratch->token, number);
    return tl_path_join(scratch->path.text, name);
}
