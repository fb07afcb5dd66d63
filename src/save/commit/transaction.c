/* A save creates its journal first and looks for others' afterwards, so of two that try at once, at
 * least one sees the other. It goes on only when the owner of each other journal has lost its
 * scratch folder, without which that can change nothing. */
#include "save/commit/transaction.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/names.h"
#include "os/writing.h"
#include "save/commit/recovery.h"

#define LONGEST_WAIT (3 * TL_HEARTBEAT_TIMEOUT)

/* The sign of life that a waiting save last had from all others, and when. */
typedef struct wait {
    uint64_t heartbeat;
    uint64_t changed_at;
} wait;

/* Whoever may change the folder must be able to go on after this save is killed. In a sticky folder
 * they may not touch our files in any case. */
static void share_access(const tl_transaction *transaction) {
    struct statx folder;
    if (tl_sys_stat(AT_FDCWD, transaction->target->folder.text, 0, &folder) < 0 ||
        folder.stx_mode & S_ISVTX)
        return;
    tl_set_access(transaction->file.descriptor, folder.stx_uid, folder.stx_gid,
                  (folder.stx_mode & 0644) | 0600);
    tl_scratch_share(&transaction->target->scratch, &folder);
}

/* An earlier transaction of this save may have left its journal. One with entries is for the next
 * save to clear up by. */
static tl_status create_journal(tl_transaction *transaction, tl_error *error) {
    const char *path = transaction->path.text;
    tl_identity found;
    int result = tl_identify(path, &found);
    if (result == 0 ? found.size > 0 : result != -ENOENT)
        return tl_fail_system(error, result == 0 ? EEXIST : -result, path, "create the journal");
    tl_status status =
        tl_file_open(&transaction->file, path, O_WRONLY | O_CREAT | O_NOFOLLOW, NULL, error);
    transaction->has_journal = true;
    if (status == TL_OK)
        share_access(transaction);
    return status;
}

/* For a journal that lists nothing, or nothing that is still to be removed. */
static void remove_journal(tl_transaction *transaction) {
    tl_file_close(&transaction->file);
    if (transaction->has_journal && tl_sys_unlink(transaction->path.text) < 0)
        tl_scratch_remove(&transaction->target->scratch, transaction->path.text);
    transaction->has_journal = false;
}

static tl_status list_others(const tl_transaction *transaction, tl_listing *others,
                             tl_error *error) {
    const char *folder = transaction->target->folder.text;
    tl_status status = tl_folder_filter(folder, tl_is_journal_name, others, error);
    tl_listing_drop(others, tl_path_name(transaction->path.text));
    for (size_t i = others->count; i-- > 0;) {
        struct statx found;
        tl_path path = tl_path_join(folder, others->names[i]);
        if (tl_sys_stat(AT_FDCWD, path.text, AT_SYMLINK_NOFOLLOW, &found) == 0 &&
            !tl_has_trusted_owner(&found, folder))
            tl_listing_drop(others, others->names[i]);
    }
    return status;
}

/* Returns NULL for the journal of version 1.0, which is its owner's lock. */
static const char *owner_of(const char *journal) {
    return journal[strlen(TL_JOURNAL_NAME)] ? journal + strlen(TL_JOURNAL_NAME "-") : NULL;
}

static bool may_revoke(const char *folder, const tl_listing *others, wait *wait) {
    bool are_dead = true;
    bool is_alive = false;
    uint64_t heartbeats = 0;
    for (size_t i = 0; i < others->count; i++) {
        const char *name = others->names[i];
        uint64_t heartbeat = 0;
        int result = owner_of(name) ? tl_scratch_probe(folder, owner_of(name), &heartbeat)
                                    : tl_lock_probe(tl_path_join(folder, name).text, &heartbeat);
        are_dead &= result == 0;
        is_alive |= result == -EWOULDBLOCK;
        heartbeats += result == 0 ? 0 : tl_text_hash(tl_text_of(name), heartbeat);
    }
    if (is_alive || heartbeats != wait->heartbeat)
        *wait = (struct wait){heartbeats, tl_sys_now()};
    return are_dead || (!is_alive && tl_sys_now() - wait->changed_at >= TL_HEARTBEAT_TIMEOUT);
}

static tl_status revoke_and_recover(const tl_target *target, const tl_listing *others,
                                    tl_error *error) {
    const char *folder = target->folder.text;
    /* A save that wakes up revoked must not take the other down with it. */
    if (others->count > 0 && tl_scratch_is_revoked(&target->scratch))
        return tl_fail_system(error, ECANCELED, folder, "claim the folder");
    for (size_t i = 0; i < others->count; i++) {
        const char *owner = owner_of(others->names[i]);
        int result = owner ? tl_scratch_revoke(folder, owner) : 0;
        /* One that is known to be dead needs no revoking. */
        if (result < 0 && tl_scratch_probe(folder, owner, &(uint64_t){0}) < 0)
            return tl_fail_system(error, -result, folder, "end an earlier save to this folder");
    }
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < others->count; i++)
        status = tl_recover(target, others->names[i], error);
    return status;
}

static tl_status try_to_claim(tl_transaction *transaction, wait *wait, tl_error *error) {
    const tl_target *target = transaction->target;
    tl_listing others = {0};
    tl_status status = create_journal(transaction, error);
    if (status == TL_OK)
        status = list_others(transaction, &others, error);
    if (status == TL_OK && may_revoke(target->folder.text, &others, wait))
        status = revoke_and_recover(target, &others, error);
    else if (status == TL_OK)
        remove_journal(transaction);
    tl_listing_free(&others);
    return status;
}

static tl_status refuse(const char *folder, tl_error *error) {
    tl_error_set(
        error, TL_ERROR_IO,
        "%s: another save is committing to this folder, and has not finished in time; this "
        "one has changed nothing",
        tl_show_string(folder).text);
    if (error)
        error->system_code = EBUSY;
    return TL_ERROR_IO;
}

tl_status tl_transaction_begin(tl_transaction *transaction, const tl_target *target, bool may_wait,
                               tl_error *error) {
    char name[sizeof TL_JOURNAL_NAME + sizeof target->scratch.id];
    snprintf(name, sizeof name, TL_JOURNAL_NAME "-%s", target->scratch.id);
    const char *folder = target->folder.text;
    *transaction = (tl_transaction){target, tl_path_join(folder, name), .file.descriptor = -1};
    tl_canceller canceller = tl_target_canceller(target);
    uint64_t start = tl_sys_now();
    wait wait = {.changed_at = start};
    for (uint64_t pause = TL_SECOND / 500;; pause = tl_min(2 * pause, 4 * TL_PROGRESS_INTERVAL)) {
        tl_status status = try_to_claim(transaction, &wait, error);
        if (status != TL_OK || transaction->has_journal)
            return status;
        if (!may_wait || tl_sys_now() - start >= LONGEST_WAIT)
            return refuse(folder, error);
        tl_sys_sleep(tl_sys_random() % pause); /* So that two who saw each other part. */
        if (!tl_should_continue(&canceller))
            return tl_target_fail_cancelled(target, error);
    }
}

tl_status tl_transaction_add(tl_transaction *transaction, uint64_t role, const char *name,
                             const char *path, tl_error *error) {
    tl_journal *journal = &transaction->journal;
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

/* Other machines are sure to see the entries only once the file is closed. */
tl_status tl_transaction_publish(tl_transaction *transaction, tl_error *error) {
    const tl_journal *journal = &transaction->journal;
    int descriptor = transaction->file.descriptor;
    transaction->file.descriptor = -1;
    int result =
        tl_write_fully(descriptor, journal->entries, journal->count * sizeof *journal->entries, 0);
    if (result == 0 && transaction->target->sync)
        result = tl_sys_sync(descriptor);
    int closed = tl_sys_close(descriptor);
    result = result < 0 ? result : closed;
    return result == 0 ? TL_OK : tl_fail_system(error, -result, transaction->path.text, "write");
}

void tl_transaction_end(tl_transaction *transaction, bool has_committed) {
    const tl_target *target = transaction->target;
    bool is_published = transaction->has_journal && transaction->file.descriptor < 0;
    /* After a failure, what the storage holds is in doubt. */
    if (!is_published || tl_remove_obsolete(target, &transaction->journal, has_committed,
                                            target->sync && !has_committed, NULL) == TL_OK)
        remove_journal(transaction);
    free(transaction->journal.entries);
}
