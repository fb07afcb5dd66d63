/* The time in which one save alone may change a folder. docs/commit.md has the protocol. */
#ifndef TL_SAVE_COMMIT_TRANSACTION_H
#define TL_SAVE_COMMIT_TRANSACTION_H

#include "model/journal.h"
#include "save/sink/target.h"

typedef struct tl_transaction {
    const tl_target *target;
    tl_path path; /* Of the journal. */
    tl_file file;
    tl_journal journal;
    bool has_journal; /* The journal exists. */
} tl_transaction;

/* Claims the folder, and clears up after saves that were killed or revoked. While another save has
 * it, this waits for half a minute at most, or not at all; then the system code is EBUSY. End the
 * transaction after a failure too. */
tl_status tl_transaction_begin(tl_transaction *transaction, const tl_target *target, bool may_wait,
                               tl_error *error);

/* Enters the file at `path`, if there is one, as the one called `name` in the folder. */
tl_status tl_transaction_add(tl_transaction *transaction, uint64_t role, const char *name,
                             const char *path, tl_error *error);

/* Stores the entries. No file in the folder may change before this. */
tl_status tl_transaction_publish(tl_transaction *transaction, tl_error *error);

/* Removes the old files if the save committed, and else the new ones. What it cannot remove stays
 * in the journal for the next save. */
void tl_transaction_end(tl_transaction *transaction, bool has_committed);

#endif
