#include "tools/partial.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/heap.h"
#include "base/sha256.h"
#include "load/pieces.h"
#include "model/model.h"
#include "os/listing.h"
#include "os/system.h"
#include "save/save.h"
#include "save/sink/file.h"
#include "source/url.h"

#define PULL_FOLDER ".tensorlift-pull"
#define SUM_BLOCK TL_PIECE_ELEMENTS

enum {
    NAME_DIGITS = 24, /* Of each of a name's two digests. */
    BATCH_PIECES = 256,
};

struct tl_partial_name {
    char text[2 * NAME_DIGITS + 8];
};

static tl_status name_partial(const tl_shard *shard, struct tl_partial_name *name,
                              tl_error *error) {
    const tl_object *object = tl_source_object(shard->source);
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
    snprintf(name->text, sizeof name->text, "%.*s-%.*s.part", NAME_DIGITS, digests[0], NAME_DIGITS,
             status == TL_OK ? digests[1] : "");
    return status;
}

tl_path tl_partial_path(const tl_partials *partials, size_t shard) {
    return tl_path_join(partials->path.text, partials->names[shard].text);
}

static int take_lock(tl_partials *partials) {
    tl_path path = tl_path_join(partials->path.text, "lock");
    int result = tl_lock_take(&partials->lock, path.text, TL_LOCK_DEAD);
    tl_identity found;
    if (result == -EBUSY && tl_identify(path.text, &found) == 0 &&
        found.modified + TL_HEARTBEAT_TIMEOUT < tl_sys_date())
        result = tl_lock_take(&partials->lock, path.text, TL_LOCK_UNKNOWN);
    return result;
}

static tl_status lock_folder(tl_partials *partials, const char *folder, tl_error *error) {
    partials->path = tl_path_join(folder, PULL_FOLDER);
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

tl_status tl_partials_open(tl_partials *partials, const tl_model *model, const char *folder,
                           tl_error *error) {
    partials->model = model;
    partials->names = tl_allocate(model->shard_count, sizeof *partials->names);
    partials->kept = tl_allocate(model->shard_count, sizeof *partials->kept);
    tl_status status = partials->names && partials->kept ? TL_OK : tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < model->shard_count; i++)
        status = name_partial(&model->shards[i], &partials->names[i], error);
    return status == TL_OK ? lock_folder(partials, folder, error) : status;
}

void tl_partials_close(tl_partials *partials) {
    free(partials->names);
    free(partials->kept);
    if (!tl_lock_is_held(&partials->lock))
        return;
    tl_lock_release(&partials->lock, true);
    tl_sys_remove_folder(partials->path.text);
}

static tl_path sums_path(const tl_path *path) {
    tl_path sums = *path;
    memcpy(sums.text + strlen(sums.text) - strlen("part"), "sums", sizeof "sums");
    return sums;
}

static void remove_partial(const tl_path *path) {
    tl_sys_unlink(sums_path(path).text);
    tl_sys_unlink(path->text);
}

/* Removes the files whose names start with `digits` characters of `ours`, but not that one. */
static void remove_others(const tl_partials *partials, const char *ours, size_t digits) {
    tl_listing files;
    tl_folder_list(partials->path.text, ".part", &files, NULL);
    for (size_t i = 0; i < files.count; i++) {
        tl_path other = tl_path_join(partials->path.text, files.names[i]);
        if (strncmp(files.names[i], ours, digits) == 0 && strcmp(files.names[i], ours) != 0)
            remove_partial(&other);
    }
    tl_listing_free(&files);
}

void tl_partials_discard(const tl_partials *partials, bool with_others) {
    if (!tl_lock_is_held(&partials->lock))
        return;
    for (size_t i = 0; i < partials->model->shard_count; i++) {
        tl_path path = tl_partial_path(partials, i);
        remove_partial(&path);
    }
    if (with_others)
        remove_others(partials, "", 0);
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

/* Returns how many bytes are there and sound. */
static uint64_t measure(const tl_path *path, const tl_object *object) {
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
    remove_partial(path);
    return 0;
}

uint64_t tl_partials_resume(tl_partials *partials) {
    uint64_t total = 0;
    for (size_t i = 0; i < partials->model->shard_count; i++) {
        tl_path path = tl_partial_path(partials, i);
        remove_others(partials, partials->names[i].text, NAME_DIGITS);
        partials->kept[i] = measure(&path, tl_source_object(partials->model->sources[i]));
        total += partials->kept[i];
    }
    return total;
}

/* Pieces of a file that the writer's threads sum and write at once. */
typedef struct batch {
    size_t count;
    tl_tensor *tensors[BATCH_PIECES];
    tl_piece pieces[BATCH_PIECES];
    tl_sums sums[BATCH_PIECES];
    tl_block_sum blocks[BATCH_PIECES];
} batch;

static tl_status fill_batch(batch *batch, tl_piece_stream *stream, uint64_t offset, uint64_t end,
                            tl_error *error) {
    for (size_t i = 0; offset < end; i = ++batch->count) {
        tl_status status = tl_piece_stream_next(stream, &batch->tensors[i], error);
        if (status != TL_OK)
            return status;
        uint64_t size = tl_tensor_describe(batch->tensors[i])->size;
        batch->sums[i] = (tl_sums){&batch->blocks[i], 0, SUM_BLOCK, size};
        batch->pieces[i] =
            (tl_piece){{.data = tl_tensor_data(batch->tensors[i]), .dtype = TL_DTYPE_U8},
                       TL_DTYPE_U8,
                       offset,
                       size,
                       .sums = &batch->sums[i]};
        offset += size;
    }
    return TL_OK;
}

/* Within the file's size, file systems let direct writes run side by side. */
static tl_status receive_batch(tl_writer *writer, tl_piece_stream *stream, uint64_t end,
                               tl_sink *bytes, tl_sink *sums, tl_error *error) {
    batch batch = {0};
    tl_status status = fill_batch(&batch, stream, bytes->used, end, error);
    if (status == TL_OK)
        status = tl_sink_reserve(bytes, end, error);
    if (status == TL_OK)
        status = tl_writer_send(writer, bytes, batch.pieces, batch.count, error);
    uint32_t crcs[BATCH_PIECES];
    for (size_t i = 0; i < batch.count; i++) {
        crcs[i] = batch.blocks[i].crc;
        tl_tensor_free(batch.tensors[i]);
    }
    return status == TL_OK ? tl_sink_write(sums, crcs, batch.count * sizeof *crcs, NULL, error)
                           : status;
}

tl_status tl_partial_receive(const tl_partials *partials, size_t shard, tl_piece_stream *stream,
                             uint64_t batch_bytes, tl_error *error) {
    uint64_t size = partials->model->shards[shard].info.size;
    uint64_t step = tl_clamp(batch_bytes / SUM_BLOCK, 1, BATCH_PIECES) * SUM_BLOCK;
    tl_path path = tl_partial_path(partials, shard);
    tl_path beside = sums_path(&path);
    uint64_t kept = partials->kept[shard];
    tl_sink *bytes = NULL;
    tl_sink *sums = NULL;
    tl_status status =
        tl_file_sink_create(&(tl_file_setup){path.text, .used = kept,
                                             .direct = size >= TL_SHORTEST_DIRECT, .sync = true},
                            &bytes, error);
    uint64_t kept_sums = tl_count_blocks(kept, SUM_BLOCK) * sizeof(uint32_t);
    if (status == TL_OK)
        status =
            tl_file_sink_create(&(tl_file_setup){beside.text, .used = kept_sums}, &sums, error);
    tl_writer writer;
    tl_writer_init(&writer, &(tl_save_options){0}, 0);
    while (status == TL_OK && bytes->used < size)
        status =
            receive_batch(&writer, stream, tl_min(bytes->used + step, size), bytes, sums, error);
    tl_writer_free(&writer);
    tl_file_sink_abandon(sums);
    return tl_file_sink_finish(bytes, status, error);
}
