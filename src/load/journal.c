#include "load/journal.h"

#include <string.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/path.h"

enum {
    MOST_ENTRIES = 1 << 20
};

static bool is_sound(const tl_journal_entry *entry) {
    bool is_known = entry->role == TL_JOURNAL_NEW_HEAD || entry->role == TL_JOURNAL_NEW_SHARD ||
                    entry->role == TL_JOURNAL_OLD;
    return is_known && entry->name[NAME_MAX] == '\0' && !strchr(entry->name, '/');
}

tl_status tl_journal_read(const tl_file *file, tl_journal *journal, tl_error *error) {
    size_t count = tl_min(file->identity.size / sizeof *journal->entries, MOST_ENTRIES);
    *journal =
        (tl_journal){.entries = tl_allocate(count, sizeof *journal->entries), .capacity = count};
    if (!journal->entries)
        return tl_fail_memory(error);
    tl_status status =
        tl_file_read(file, journal->entries, count * sizeof *journal->entries, 0, error);
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        if (is_sound(&journal->entries[i]))
            journal->entries[journal->count++] = journal->entries[i];
    }
    return status;
}

int tl_journal_finds(const tl_journal_entry *entry, const char *folder) {
    tl_identity found;
    int result = tl_identify(tl_path_join(folder, entry->name).text, &found);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    return found.inode == entry->inode && found.size == entry->size &&
           found.modified == entry->modified;
}
