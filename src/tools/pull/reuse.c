#include "tools/pull/reuse.h"

#include "base/error.h"
#include "base/heap.h"
#include "model/folder.h"
#include "os/path.h"

#define HASH_STEP (4 * TL_MIB)

tl_status tl_old_shards_list(tl_old_shards *old, const char *folder, tl_error *error) {
    *old = (tl_old_shards){.folder = folder};
    tl_status status = tl_folder_scan(folder, &old->files, error);
    if (status == TL_OK && !(old->marks = tl_allocate(old->files.count, sizeof *old->marks)))
        return tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < old->files.count; i++)
        old->marks[i] = tl_read_mark(tl_path_join(folder, old->files.names[i]).text);
    return status;
}

void tl_old_shards_free(tl_old_shards *old) {
    tl_listing_free(&old->files);
    free(old->marks);
}

static bool has_digest(const char *path, const tl_download *download, tl_canceller *canceller) {
    tl_file file;
    tl_sha256 digest = {0};
    uint64_t size = download->source->size;
    void *block = tl_allocate(HASH_STEP, 1);
    bool works = tl_file_open(&file, path, O_NOFOLLOW, NULL, NULL) == TL_OK && block &&
                 file.identity.size == size;
    for (uint64_t offset = 0; works && offset < size; offset += HASH_STEP) {
        size_t some = tl_min(size - offset, HASH_STEP);
        works = tl_should_continue(canceller) &&
                tl_file_read(&file, block, some, offset, NULL) == TL_OK;
        tl_sha256_add(&digest, block, works ? some : 0);
    }
    works = tl_check_digest(&digest, &download->version, path, NULL) == TL_OK && works;
    if (works)
        tl_write_mark(path, download->version.id, &file.identity);
    tl_file_close(&file);
    free(block);
    return works;
}

const char *tl_old_shards_find(const tl_old_shards *old, const tl_download *download,
                               const char *wanted, tl_canceller *canceller) {
    const char *found = NULL;
    bool may_hash = false;
    for (size_t i = 0; i < old->files.count; i++) {
        const char *name = old->files.names[i];
        bool is_wanted = strcmp(name, wanted) == 0;
        if (strcmp(old->marks[i].id, download->version.id) == 0 && (!found || is_wanted))
            found = name;
        may_hash |= is_wanted && !old->marks[i].id[0] && download->version.sha256[0];
    }
    return !found && may_hash &&
                   has_digest(tl_path_join(old->folder, wanted).text, download, canceller)
               ? wanted
               : found;
}
