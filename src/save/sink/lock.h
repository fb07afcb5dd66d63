/* Lock files, which tell a save that is running from one that was killed. They decide how soon
 * leftovers go and how long a save waits. A wrong answer can fail a save, and loses no checkpoint.
 *
 * On a network mount, a lock may not reach beyond that mount. So there the owner writes which mount
 * it came through into the file, and touches the file every two seconds. */
#ifndef TL_SAVE_SINK_LOCK_H
#define TL_SAVE_SINK_LOCK_H

#include <semaphore.h>

#include "os/file.h"
#include "os/mount.h"
#include "os/path.h"
#include "os/thread_group.h"

/* An owner that has missed its heartbeat for this long is presumed dead. */
#define TL_HEARTBEAT_TIMEOUT (10 * TL_SECOND)

/* It must not move while it is held. */
typedef struct tl_lock {
    tl_path path;
    tl_file file; /* Closed unless it is held. */
    const tl_mount *mount;
    bool is_locked; /* False on a mount that has no locks. */
    tl_thread_group heartbeat;
    sem_t stop;
} tl_lock;

typedef enum tl_lock_mode {
    TL_LOCK_NEW,     /* Only a file that this call creates. */
    TL_LOCK_DEAD,    /* That, or one whose owner is known to be dead. */
    TL_LOCK_UNKNOWN, /* Those, or one whose owner cannot be known to live. */
} tl_lock_mode;

/* Never waits. Returns 0; -EWOULDBLOCK if the file has an owner that lives; -EBUSY if that cannot
 * be known; or another negative errno. */
int tl_lock_take(tl_lock *lock, const char *path, tl_lock_mode mode);

/* As that, for a lock whose owner is dead, or has missed its heartbeat for the timeout. */
int tl_lock_take_unless_alive(tl_lock *lock, const char *path);

/* Answers as taking a dead owner's lock would, but creates and takes nothing. `*heartbeat` changes
 * as long as an owner runs. */
int tl_lock_probe(const char *path, uint64_t *heartbeat);

/* For a file of data that is its own lock, on a local mount. */
void tl_lock_remove_if_dead(const char *path);

void tl_lock_release(tl_lock *lock, bool remove);

static inline bool tl_lock_is_held(const tl_lock *lock) {
    return lock->file.descriptor >= 0;
}

#endif
