/* A file is removed only if the journal lists it, it is still the file that was listed, and no
 * index that stays names it. So whatever else has happened in the folder since, a stale journal
 * cannot harm the checkpoint that is there. */
#include "save/commit/recovery.h"

#include <stdlib.h>

#include "base/error.h"
#include "format/filename.h"
#include "model/index_file.h"
#include "os/writing.h"

static bool is_index(const char *name) {
    return tl_filename_parse(name).role == TL_FILE_INDEX;
}

static tl_status keep_indexed_files(tl_journal *obsolete, const char *folder,
                                    const char *index_name, tl_error *error) {
    for (size_t i = 0; i < obsolete->count; i++) {
        if (strcmp(obsolete->entries[i].name, index_name) == 0)
            return TL_OK;
    }
    tl_index_file file;
    tl_status status = tl_index_file_read(&file, folder, index_name, error);
    size_t kept = 0;
    for (size_t i = 0; i < obsolete->count; i++) {
        if (!tl_index_names(&file.index, obsolete->entries[i].name))
            obsolete->entries[kept++] = obsolete->entries[i];
    }
    obsolete->count = kept;
    tl_index_file_free(&file);
    return status;
}

static tl_status fail_to_remove(const tl_target *target, int result, tl_error *error) {
    return tl_fail_system(error, -result, target->folder.text, "clear up after an earlier save");
}

/* An index comes before its shards in the journal, so it never outlives them. */
tl_status tl_remove_obsolete(const tl_target *target, tl_journal *journal, bool has_committed,
                             bool sync, tl_error *error) {
    const char *folder = target->folder.text;
    tl_listing indexes = {0};
    tl_status status = tl_journal_keep_obsolete(journal, folder, has_committed, error);
    if (status == TL_OK && journal->count > 0)
        status = tl_folder_filter(folder, is_index, &indexes, error);
    for (size_t i = 0; status == TL_OK && i < indexes.count; i++)
        status = keep_indexed_files(journal, folder, indexes.names[i], error);
    tl_listing_free(&indexes);
    if (status != TL_OK || journal->count == 0)
        return status;
    int result = sync ? tl_sync_folder(folder) : 0;
    for (size_t i = 0; result == 0 && i < journal->count; i++) {
        tl_path path = tl_path_join(folder, journal->entries[i].name);
        result = tl_is_folder(path.text) ? 0 : tl_scratch_remove(&target->scratch, path.text);
        /* Another user's file in a sticky folder must not block every later save. */
        result = result == -EPERM ? 0 : result;
    }
    return result == 0 ? TL_OK : fail_to_remove(target, result, error);
}

tl_status tl_recover(const tl_target *target, const char *journal_name, tl_error *error) {
    tl_journal journal;
    tl_status status = tl_journal_read(target->folder.text, journal_name, &journal, error);
    if (status == TL_OK)
        status = tl_remove_obsolete(target, &journal, false, true, error);
    free(journal.entries);
    tl_path path = tl_path_join(target->folder.text, journal_name);
    int result = status == TL_OK ? tl_scratch_remove(&target->scratch, path.text) : 0;
    return result == 0 ? status : fail_to_remove(target, result, error);
}
