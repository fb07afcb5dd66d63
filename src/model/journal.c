#include "model/journal.h"

#include <string.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/filename.h"
#include "model/index_file.h"
#include "os/mount.h"
#include "os/path.h"

enum {
    MOST_ENTRIES = 1 << 20
};

bool tl_is_journal_name(const char *name) {
    tl_text rest = tl_text_of(name);
    return tl_take_word(&rest, TL_JOURNAL_NAME) && (rest.size == 0 || rest.data[0] == '-');
}

static bool is_sound(const tl_journal_entry *entry) {
    bool is_known = entry->role == TL_JOURNAL_NEW_HEAD || entry->role == TL_JOURNAL_NEW_SHARD ||
                    entry->role == TL_JOURNAL_OLD;
    return is_known && entry->name[NAME_MAX] == '\0' && !strchr(entry->name, '/');
}

static tl_status read_entries(const tl_file *file, tl_journal *journal, tl_error *error) {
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

tl_status tl_journal_read(const char *folder, const char *name, tl_journal *journal,
                          tl_error *error) {
    *journal = (tl_journal){0};
    tl_path path = tl_path_join(folder, name);
    tl_file file;
    tl_error cause;
    tl_status status = tl_file_open(&file, path.text, 0, NULL, &cause);
    if (status == TL_OK)
        status = read_entries(&file, journal, &cause);
    tl_file_close(&file);
    return status == TL_OK || status == TL_ERROR_NOT_FOUND || status == TL_ERROR_CHANGED ||
                   cause.system_code == EACCES
               ? TL_OK
               : tl_fail_as(error, &cause);
}

/* On a network mount, inode numbers need not last, and a rename may set the time. */
static bool matches(const tl_journal_entry *entry, const tl_identity *found, bool is_local) {
    return found->size == entry->size && (!is_local || found->inode == entry->inode) &&
           (found->modified == entry->modified || (!is_local && entry->role != TL_JOURNAL_OLD));
}

/* Drops the entries whose files are gone, or have been replaced by others. */
static tl_status keep_present(tl_journal *journal, const char *folder, tl_error *error) {
    bool is_local = tl_mount_at(folder)->kind != TL_MOUNT_NETWORK;
    size_t kept = 0;
    for (size_t i = 0; i < journal->count; i++) {
        const tl_journal_entry *entry = &journal->entries[i];
        tl_identity found;
        int result = tl_identify(tl_path_join(folder, entry->name).text, &found);
        if (result < 0 && result != -ENOENT)
            return tl_fail_system(error, -result, folder, "examine the folder");
        if (result == 0 && matches(entry, &found, is_local))
            journal->entries[kept++] = *entry;
    }
    journal->count = kept;
    return TL_OK;
}

static bool replaces_single(const tl_journal *journal) {
    for (size_t i = 0; i < journal->count; i++) {
        const tl_journal_entry *entry = &journal->entries[i];
        if (entry->role != TL_JOURNAL_NEW_SHARD && strcmp(entry->name, TL_SINGLE_NAME) == 0)
            return true;
    }
    return false;
}

typedef enum progress {
    HEAD_IS_ABSENT,
    HEAD_IS_HIDDEN, /* By model.safetensors. */
    HEAD_IS_VISIBLE,
} progress;

/* The old index may have the new one's size, but cannot name a shard whose name was free. */
static tl_status find_progress(const tl_journal *present, const char *folder, bool is_sharded,
                               progress *progress, tl_error *error) {
    const tl_journal_entry *head = present->entries;
    bool is_there = present->count > 0 && head->role == TL_JOURNAL_NEW_HEAD;
    tl_status status = TL_OK;
    if (is_there && is_sharded) {
        tl_index_file file;
        status = tl_index_file_read(&file, folder, head->name, error);
        is_there = present->count > 1 && head[1].role == TL_JOURNAL_NEW_SHARD &&
                   tl_index_names(&file.index, head[1].name);
        tl_index_file_free(&file);
    }
    tl_identity single;
    int result = tl_identify(tl_path_join(folder, TL_SINGLE_NAME).text, &single);
    *progress = !is_there ? HEAD_IS_ABSENT
                : result == -ENOENT || replaces_single(present) ||
                        tl_filename_parse(head->name).variant.size > 0
                    ? HEAD_IS_VISIBLE
                    : HEAD_IS_HIDDEN;
    return status != TL_OK || result == 0 || result == -ENOENT
               ? status
               : tl_fail_system(error, -result, folder, "examine the folder");
}

tl_status tl_journal_keep_obsolete(tl_journal *journal, const char *folder, bool has_committed,
                                   tl_error *error) {
    if (journal->count == 0)
        return TL_OK;
    tl_journal_entry head = journal->entries[0];
    bool is_sharded = tl_filename_parse(head.name).role == TL_FILE_INDEX;
    progress progress = HEAD_IS_VISIBLE;
    tl_status status = keep_present(journal, folder, error);
    if (status == TL_OK && !has_committed)
        status = find_progress(journal, folder, is_sharded, &progress, error);
    size_t kept = 0;
    for (size_t i = 0; status == TL_OK && i < journal->count; i++) {
        const tl_journal_entry *entry = &journal->entries[i];
        bool is_obsolete = strcmp(entry->name, head.name) == 0
                               ? is_sharded && progress == HEAD_IS_HIDDEN
                               : (entry->role == TL_JOURNAL_OLD) == (progress == HEAD_IS_VISIBLE);
        if (is_obsolete)
            journal->entries[kept++] = *entry;
    }
    journal->count = kept;
    return status;
}
