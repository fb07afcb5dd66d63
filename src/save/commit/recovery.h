/* Removing the files that a journal makes obsolete. The caller has claimed the folder. */
#ifndef TL_SAVE_COMMIT_RECOVERY_H
#define TL_SAVE_COMMIT_RECOVERY_H

#include "model/journal.h"
#include "save/sink/target.h"

/* `has_committed` is as for tl_journal_keep_obsolete(). `sync` makes sure first that the outcome
 * will last. */
tl_status tl_remove_obsolete(const tl_target *target, tl_journal *journal, bool has_committed,
                             bool sync, tl_error *error);

/* Does that by the journal of a save that was killed or revoked, and then removes the journal. */
tl_status tl_recover(const tl_target *target, const char *journal_name, tl_error *error);

#endif
