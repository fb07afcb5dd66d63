/* Lock files, which tell a save that is running from one that was killed. */
#ifndef TL_SINK_LOCK_H
#define TL_SINK_LOCK_H

#include <stdbool.h>

#include "base/file.h"

/* Opens the file with `flags` and locks it. Without `wait`, a lock that is held fails with
 * EWOULDBLOCK as the system code. On a mount that has no locks, it clears `*is_locked`. */
tl_status tl_lock_take(tl_file *lock, const char *path, int flags, bool wait, bool *is_locked,
                       tl_error *error);

void tl_lock_release(tl_file *lock, bool remove);

#endif
