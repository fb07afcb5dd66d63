/* The hidden folder in which a save builds its files, beside their destination.
 *
 * It lies in a slot: the first of .tensorlift-0, .tensorlift-1, ... that no running save holds. So
 * whatever saves there next clears out what a killed one left, without listing a folder that may be
 * huge. Its own name is random, and is never used again. Once it is removed, every rename from or
 * into it fails, which is how another save revokes this one.
 *
 * Making and removing folders takes longer than a whole small save. So on a local mount, a save
 * that needs just one file has a bare slot: a file of that name, which is its own lock. */
#ifndef TL_SAVE_SINK_SCRATCH_H
#define TL_SAVE_SINK_SCRATCH_H

#include "save/sink/lock.h"

typedef struct tl_scratch {
    tl_path slot;
    tl_path path;
    char id[32];  /* The slot's number and the random name, as "0-5f3a...". */
    tl_lock lock; /* Not held unless the slot is ours. */
    bool is_bare;
    bool cannot_unlink;
} tl_scratch;

#define TL_NO_SCRATCH                                                                              \
    { .lock.file.descriptor = -1 }

/* Returns 0 or a negative errno, which is -EOPNOTSUPP on a mount that cannot rename. Close it after
 * a failure too. */
int tl_scratch_open(tl_scratch *scratch, const char *parent, bool needs_one_file,
                    tl_canceller *canceller);

/* Removes the folder and what is still in it. What resists stays for the next save. */
void tl_scratch_close(tl_scratch *scratch);

tl_path tl_scratch_file(const tl_scratch *scratch, size_t number);

/* Files are numbered from 0. These numbers are for the index, for what a commit replaces, and for a
 * file that is being removed. */
#define TL_SCRATCH_INDEX (SIZE_MAX - 1)
#define TL_SCRATCH_PREVIOUS SIZE_MAX
#define TL_SCRATCH_REMOVED (SIZE_MAX - 2)

bool tl_scratch_is_revoked(const tl_scratch *scratch);

/* Removes a file by way of the scratch folder, so that a save that is revoked removes nothing.
 * Returns 0, also if the file was gone already; -ECANCELED if this save is revoked; or another
 * negative errno. */
int tl_scratch_remove(const tl_scratch *scratch, const char *path);

/* Lets those who may change the parent folder revoke this save. */
void tl_scratch_share(const tl_scratch *scratch, const struct statx *parent);

/* These two are for another save's scratch folder. The first answers as tl_lock_probe(), and with 0
 * also if there is no such folder. The second returns 0 or a negative errno. */
int tl_scratch_probe(const char *parent, const char *id, uint64_t *heartbeat);
int tl_scratch_revoke(const char *parent, const char *id);

/* Where anyone may create files, as in /tmp, another user's file may be a trap. */
bool tl_has_trusted_owner(const struct statx *file, const char *parent);

#endif
