#include "tools/partial.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/heap.h"
#include "base/sha256.h"
#include "load/pieces.h"
#include "os/listing.h"
#include "os/system.h"
#include "save/sink/file.h"

#define SUM_BLOCK TL_PIECE_ELEMENTS

enum {
    NAME_DIGITS = 24 /* Of each of a name's two digests. */
};

static int take_lock(tl_partials *partials) {
    tl_path path = tl_path_join(partials->path.text, "lock");
    int result = tl_lock_take(&partials->lock, path.text, TL_LOCK_DEAD);
    tl_identity found;
    if (result == -EBUSY && tl_identify(path.text, &found) == 0 &&
        found.modified + TL_HEARTBEAT_TIMEOUT < tl_sys_date())
        result = tl_lock_take(&partials->lock, path.text, TL_LOCK_UNKNOWN);
    return result;
}

tl_status tl_partials_open(tl_partials *partials, const char *folder, tl_error *error) {
    partials->path = tl_path_join(folder, TL_PULL_FOLDER);
    int result = tl_sys_make_folder(partials->path.text, 0700);
    struct statx found;
    if (result == 0 || result == -EEXIST)
        result = tl_sys_stat(AT_FDCWD, partials->path.text, AT_SYMLINK_NOFOLLOW, &found);
    /* Another user could have prepared the bytes. */
    if (result == 0 &&
        (!S_ISDIR(found.stx_mode) || (found.stx_uid != geteuid() && found.stx_mode & 022)))
        result = -EPERM;
    if (result < 0)
        return tl_fail_system(error, -result, partials->path.text, "keep a download there");
    result = take_lock(partials);
    if (result == -EWOULDBLOCK || result == -EBUSY)
        return TL_FAIL(error, TL_ERROR_IO, "%s: another pull into this folder is running%s",
                       tl_show_string(folder).text,
                       result == -EBUSY ? ", or was a few seconds ago" : "");
    return result == 0 ? TL_OK : tl_fail_system(error, -result, partials->lock.path.text, "lock");
}

void tl_partials_close(tl_partials *partials) {
    if (!tl_lock_is_held(&partials->lock))
        return;
    tl_lock_release(&partials->lock, true);
    tl_sys_remove_folder(partials->path.text);
}

tl_status tl_partial_path(const tl_partials *partials, const tl_shard *shard, tl_path *path,
                          tl_error *error) {
    const tl_object *object = shard->object;
    char state[sizeof(tl_validator) + 32];
    snprintf(state, sizeof state, "%" PRIu64 " %s", object->size,
             object->validator.tag[0] ? object->validator.tag : object->validator.date);
    char digests[2][TL_SHA256_DIGITS + 1];
    tl_status status = tl_sha256_of(tl_text_of(shard->info.name), digests[0], error);
    if (status != TL_OK)
        return status;
    tl_sha256 digest = {0};
    tl_sha256_add(&digest, object->path, strlen(object->path) + 1);
    /* The query, or an endpoint, may be what says which file this is. */
    tl_sha256_add(&digest, object->endpoint->origin, strlen(object->endpoint->origin));
    if (!object->validator.tag[0])
        tl_sha256_add(&digest, object->endpoint->query, strlen(object->endpoint->query));
    tl_sha256_add(&digest, state, strlen(state));
    status = tl_sha256_finish(&digest, digests[1], error);
    char name[2 * NAME_DIGITS + 8];
    snprintf(name, sizeof name, "%.*s-%.*s.part", NAME_DIGITS, digests[0], NAME_DIGITS,
             status == TL_OK ? digests[1] : "");
    *path = tl_path_join(partials->path.text, name);
    return status;
}

static tl_path sums_path(const tl_path *path) {
    tl_path sums = *path;
    memcpy(sums.text + strlen(sums.text) - strlen("part"), "sums", sizeof "sums");
    return sums;
}

void tl_partial_remove(const tl_path *path) {
    tl_sys_unlink(sums_path(path).text);
    tl_sys_unlink(path->text);
}

void tl_partial_sweep(const tl_path *path, bool is_for_all) {
    tl_path folder = tl_path_folder(path->text);
    const char *ours = tl_path_name(path->text);
    tl_listing files;
    tl_folder_list(folder.text, ".part", &files, NULL);
    for (size_t i = 0; i < files.count; i++) {
        tl_path other = tl_path_join(folder.text, files.names[i]);
        if (strncmp(files.names[i], ours, is_for_all ? 0 : NAME_DIGITS) == 0 &&
            strcmp(files.names[i], ours) != 0)
            tl_partial_remove(&other);
    }
    tl_listing_free(&files);
}

static uint64_t count_valid_bytes(const tl_file *bytes, const tl_file *sums, uint64_t size) {
    void *block = tl_allocate(SUM_BLOCK, 1);
    uint64_t kept = 0;
    while (block && kept < size) {
        size_t some = tl_min(size - kept, SUM_BLOCK);
        uint32_t sum = 0;
        if (tl_file_read(sums, &sum, sizeof sum, kept / SUM_BLOCK * sizeof sum, NULL) != TL_OK ||
            tl_file_read(bytes, block, some, kept, NULL) != TL_OK || sum != tl_crc32c(block, some))
            break;
        kept += some;
    }
    free(block);
    return kept;
}

/* A file with a second name is a committed one, whose pull was killed before it cleared up. */
static bool is_private(const tl_path *path) {
    struct statx found;
    return tl_sys_stat(AT_FDCWD, path->text, AT_SYMLINK_NOFOLLOW, &found) == 0 &&
           S_ISREG(found.stx_mode) && found.stx_nlink <= 1;
}

uint64_t tl_partial_measure(const tl_path *path, const tl_object *object) {
    tl_path beside = sums_path(path);
    tl_file bytes = {.descriptor = -1};
    tl_file sums = {.descriptor = -1};
    bool is_usable = tl_object_has_validator(object) &&
                     tl_file_open(&bytes, path->text, 0, NULL, NULL) == TL_OK &&
                     tl_file_open(&sums, beside.text, 0, NULL, NULL) == TL_OK;
    uint64_t kept = is_usable ? count_valid_bytes(&bytes, &sums, object->size) : 0;
    tl_file_close(&sums);
    tl_file_close(&bytes);
    if (kept > 0 && is_private(path))
        return kept;
    tl_partial_remove(path);
    return 0;
}

static tl_status open_sink(const tl_path *path, uint64_t kept, bool sync, tl_sink **sink,
                           tl_error *error) {
    tl_file_setup setup = {
        .path = path->text, .shown_path = path->text, .alignment = 1, .sync = sync};
    tl_status status = tl_file_sink_create(&setup, sink, error);
    if (status == TL_OK)
        tl_sink_mark_used(*sink, kept);
    return status;
}

tl_status tl_partial_open(tl_partial *partial, const tl_path *path, uint64_t kept,
                          tl_error *error) {
    tl_path beside = sums_path(path);
    uint64_t blocks = tl_round_up(kept, SUM_BLOCK) / SUM_BLOCK;
    tl_status status = open_sink(path, kept, true, &partial->bytes, error);
    return status == TL_OK
               ? open_sink(&beside, blocks * sizeof(uint32_t), false, &partial->sums, error)
               : status;
}

tl_status tl_partial_add(tl_partial *partial, const void *block, size_t size, tl_error *error) {
    uint32_t sum = tl_crc32c(block, size);
    tl_status status = tl_sink_write(partial->bytes, block, size, NULL, error);
    return status == TL_OK ? tl_sink_write(partial->sums, &sum, sizeof sum, NULL, error) : status;
}

tl_status tl_partial_close(tl_partial *partial, bool is_complete, tl_error *error) {
    tl_status status = is_complete ? tl_sink_close(partial->bytes, error) : TL_OK;
    if (!is_complete)
        tl_file_sink_abandon(partial->bytes);
    tl_file_sink_abandon(partial->sums);
    *partial = (tl_partial){0};
    return status;
}
