/* The journal that lies in a folder while a save is changing it: which files the save brings, and
 * which ones it replaces. Readers leave the new ones out, and the next save clears up by it. */
#ifndef TL_LOAD_JOURNAL_H
#define TL_LOAD_JOURNAL_H

#include <limits.h>

#include "base/file.h"

#define TL_JOURNAL_NAME ".tensorlift-journal"

/* These start each entry, so a later version can be told by numbers of its own. */
#define TL_JOURNAL_NEW_HEAD 0x3164616568U /* "head1": the file that commits. */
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

/* Reads the entries that are whole and name a file in the folder itself. Free the journal after
 * a failure too. */
tl_status tl_journal_read(const tl_file *file, tl_journal *journal, tl_error *error);

/* Returns 1 if the entry's file is in the folder, 0 if not, or a negative errno. */
int tl_journal_finds(const tl_journal_entry *entry, const char *folder);

#endif
