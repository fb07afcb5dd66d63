/* The journal that lies in a folder while a save is changing it: which files the save brings, and
 * which ones it replaces. Whether that save runs or was killed, the journal tells readers which
 * files are no part of the checkpoint, and the next save which ones to remove. */
#ifndef TL_MODEL_JOURNAL_H
#define TL_MODEL_JOURNAL_H

#include <limits.h>

#include "os/file.h"
#include "os/listing.h"

/* A dash and the id of its owner's scratch folder follow this. In version 1.0 nothing does. */
#define TL_JOURNAL_NAME ".tensorlift-journal"

/* These start each entry, so a later version can be told by numbers of its own. */
#define TL_JOURNAL_NEW_HEAD 0x3164616568U /* "head1": the index or the lone file. It is first. */
#define TL_JOURNAL_NEW_SHARD 0x3177656EU  /* "new1" */
#define TL_JOURNAL_OLD 0x31646C6FU        /* "old1" */

/* The journal is an array of these. The numbers tell the file from a later one of its name. */
typedef struct tl_journal_entry {
    uint64_t role;
    uint64_t inode;
    uint64_t size;
    uint64_t modified;
    char name[NAME_MAX + 1];
} tl_journal_entry;

/* The user frees the entries. */
typedef struct tl_journal {
    tl_journal_entry *entries;
    size_t count;
    size_t capacity;
} tl_journal;

bool tl_is_journal_name(const char *name);

/* Reads the entries that are whole and name a file in the folder itself. One that is gone has none.
 * Free the journal after a failure too. */
tl_status tl_journal_read(const char *folder, const char *name, tl_journal *journal,
                          tl_error *error);

/* Keeps just the entries of the files that are there and obsolete: the old ones if the save has
 * committed, and else the new ones. Only the save itself may know that it has. */
tl_status tl_journal_keep_obsolete(tl_journal *journal, const char *folder, bool has_committed,
                                   tl_error *error);

#endif
