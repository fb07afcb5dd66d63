/* A file is removed only if the journal lists it, it is still the file that was listed, and no
 * index that counts names it. So whatever else has happened in the folder since, a stale journal
 * cannot harm the checkpoint that is there. */
#include "save/settle.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/system.h"
#include "base/writing.h"
#include "save/survey.h"
#include "sink/lock.h"

/* Drops the entries whose files are gone, or have been replaced by others. */
static tl_status keep_present(tl_turn *turn, tl_error *error) {
    tl_journal *journal = &turn->journal;
    size_t kept = 0;
    for (size_t i = 0; i < journal->count; i++) {
        int found = tl_journal_finds(&journal->entries[i], turn->folder);
        if (found < 0)
            return tl_fail_system(error, -found, turn->folder, "examine the folder");
        if (found)
            journal->entries[kept++] = journal->entries[i];
    }
    journal->count = kept;
    return TL_OK;
}

static bool has_committed(const tl_journal *journal, const tl_survey *survey) {
    for (size_t i = 0; i < journal->count; i++) {
        if (journal->entries[i].role == TL_JOURNAL_NEW_HEAD)
            return !survey->has_single || strcmp(journal->entries[i].name, TL_SINGLE_NAME) == 0;
    }
    return false;
}

static void keep_losers(tl_journal *journal, bool committed) {
    size_t kept = 0;
    for (size_t i = 0; i < journal->count; i++) {
        if ((journal->entries[i].role == TL_JOURNAL_OLD) == committed)
            journal->entries[kept++] = journal->entries[i];
    }
    journal->count = kept;
}

static tl_status spare_named(tl_turn *turn, const char *index_name, tl_error *error) {
    tl_journal *journal = &turn->journal;
    for (size_t i = 0; i < journal->count; i++) {
        if (strcmp(journal->entries[i].name, index_name) == 0)
            return TL_OK;
    }
    tl_named named;
    tl_status status = tl_named_read(&named, turn->folder, index_name, error);
    size_t kept = 0;
    for (size_t i = 0; i < journal->count; i++) {
        if (!tl_named_has(&named, journal->entries[i].name))
            journal->entries[kept++] = journal->entries[i];
    }
    journal->count = kept;
    tl_named_free(&named);
    return status == TL_ERROR_FORMAT || status == TL_ERROR_NOT_FOUND ? TL_OK : status;
}

/* Leaves in the journal just the files that are to go. */
static tl_status condemn(tl_turn *turn, tl_error *error) {
    tl_survey survey;
    tl_status status = tl_survey_take(&survey, turn->folder, error);
    if (status == TL_OK)
        status = keep_present(turn, error);
    if (status == TL_OK)
        keep_losers(&turn->journal, has_committed(&turn->journal, &survey));
    for (size_t i = 0; status == TL_OK && turn->journal.count > 0 && i < survey.indexes.count; i++)
        status = spare_named(turn, survey.indexes.names[i], error);
    for (size_t i = 0; status == TL_OK && turn->journal.count > 0 && i < survey.variants.count; i++)
        status = spare_named(turn, survey.variants.names[i], error);
    tl_survey_free(&survey);
    return status;
}

/* An index comes before its shards in the journal, so it never outlives them. */
static tl_status settle(tl_turn *turn, bool sync, tl_error *error) {
    tl_journal *journal = &turn->journal;
    tl_status status = journal->count > 0 ? condemn(turn, error) : TL_OK;
    if (status != TL_OK || journal->count == 0)
        return status;
    int result = sync ? tl_sync_folder(turn->folder) : 0;
    for (size_t i = 0; result == 0 && i < journal->count; i++) {
        result = tl_sys_unlink(tl_path_join(turn->folder, journal->entries[i].name).text);
        /* Another user's file in a sticky folder must not block every later save. */
        result = result == -ENOENT || result == -EPERM ? 0 : result;
    }
    journal->count = 0;
    return result == 0
               ? TL_OK
               : tl_fail_system(error, -result, turn->folder, "clear up after an earlier save");
}

static void leave(tl_turn *turn, bool is_settled) {
    tl_lock_release(&turn->file, is_settled);
    free(turn->journal.entries);
    turn->journal = (tl_journal){0};
}

/* Whoever may change the folder must be able to take the next turn, should this save be killed.
 * In a sticky folder they may not touch our files, so they may not write the list of them either.
 */
static void share(const tl_turn *turn) {
    struct statx folder;
    if (tl_sys_stat(AT_FDCWD, turn->folder, 0, &folder) == 0 && !(folder.stx_mode & S_ISVTX))
        tl_set_access(turn->file.descriptor, folder.stx_uid, folder.stx_gid,
                      (folder.stx_mode & 0666) | 0600);
}

tl_status tl_turn_begin(tl_turn *turn, const char *folder, tl_error *error) {
    *turn = (tl_turn){.folder = folder, .path = tl_path_join(folder, TL_JOURNAL_NAME)};
    bool is_locked = false;
    tl_status status =
        tl_lock_take(&turn->file, turn->path.text, O_RDWR | O_CREAT, true, &is_locked, error);
    if (status != TL_OK)
        return status;
    if (turn->file.identity.size == 0) {
        share(turn);
        return TL_OK;
    }
    status = tl_journal_read(&turn->file, &turn->journal, error);
    if (status == TL_OK)
        status = settle(turn, true, error);
    int result = status == TL_OK ? tl_sys_truncate(turn->file.descriptor, 0) : 0;
    if (result < 0)
        status = tl_fail_system(error, -result, turn->path.text, "write");
    if (status != TL_OK)
        leave(turn, false);
    return status;
}

tl_status tl_turn_note(tl_turn *turn, uint64_t role, const char *name, const char *path,
                       tl_error *error) {
    tl_journal *journal = &turn->journal;
    tl_identity file;
    int result = strlen(name) > NAME_MAX ? -ENOENT : tl_identify(path, &file);
    if (result < 0)
        return result == -ENOENT && role == TL_JOURNAL_OLD
                   ? TL_OK
                   : tl_fail_system(error, -result, path, "examine the file");
    if (journal->count == journal->capacity) {
        tl_journal_entry *grown = tl_grow(journal->entries, &journal->capacity, sizeof *grown);
        if (!grown)
            return tl_fail_memory(error);
        journal->entries = grown;
    }
    tl_journal_entry *entry = &journal->entries[journal->count++];
    *entry = (tl_journal_entry){role, file.inode, file.size, file.modified, ""};
    memcpy(entry->name, name, strlen(name));
    return TL_OK;
}

tl_status tl_turn_publish(const tl_turn *turn, bool sync, tl_error *error) {
    const tl_journal *journal = &turn->journal;
    int result = tl_write_fully(turn->file.descriptor, journal->entries,
                                journal->count * sizeof *journal->entries, 0);
    if (result == 0 && sync)
        result = tl_sys_sync(turn->file.descriptor);
    return result == 0 ? TL_OK : tl_fail_system(error, -result, turn->path.text, "write");
}

void tl_turn_end(tl_turn *turn, bool sync) {
    leave(turn, turn->file.descriptor >= 0 && settle(turn, sync, NULL) == TL_OK);
}
