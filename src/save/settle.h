/* Holding a folder's journal, and clearing up by it. */
#ifndef TL_SAVE_SETTLE_H
#define TL_SAVE_SETTLE_H

#include "base/path.h"
#include "load/journal.h"

/* The journal's file is also the lock that lets one save at a time change the folder. */
typedef struct tl_turn {
    const char *folder;
    tl_path path;
    tl_file file;
    tl_journal journal;
} tl_turn;

/* Waits for the folder, and clears up after a save that was killed in its turn. */
tl_status tl_turn_begin(tl_turn *turn, const char *folder, tl_error *error);

/* Enters the file at `path`, if there is one, as the one called `name` in the folder. */
tl_status tl_turn_note(tl_turn *turn, uint64_t role, const char *name, const char *path,
                       tl_error *error);

/* Stores the entries. No file in the folder may change before this. */
tl_status tl_turn_publish(const tl_turn *turn, bool sync, tl_error *error);

/* Removes the old files if the save committed, and else the new ones. What it cannot remove stays
 * in the journal for the next turn. `sync` makes sure first that the outcome will last. */
void tl_turn_end(tl_turn *turn, bool sync);

#endif
