/* A file whose tensors are written as they come, after room for a header that is written last. */

#include "base/error.h"
#include "base/heap.h"
#include "format/safetensors/frame.h"
#include "os/system.h"
#include "save/commit/overwrite.h"
#include "save/manifest/casting.h"
#include "save/manifest/print.h"
#include "save/sink/file.h"
#include "save/write_shard.h"

#define DEFAULT_ROOM (64 * TL_KIB)

struct tl_recorder {
    tl_manifest manifest;
    tl_target target; /* It is open only if the recorder was given a path. */
    tl_writer writer;
    tl_sink *sink;
    bool has_path;
    pid_t process;
    uint64_t start;
    uint64_t room;
    uint64_t header_size; /* The most that the header needs so far, without padding. */
    tl_error failure;     /* What every later call gets, once the recorder cannot go on. */
};

static tl_status prefix_path(const tl_recorder *recorder, tl_status status, tl_error *error) {
    if (status != TL_OK && recorder->has_path)
        tl_error_prefix_path(error, recorder->target.path.text);
    return status;
}

static tl_status set_up(tl_recorder *recorder, const tl_save_options *options, tl_error *error) {
    tl_manifest *manifest = &recorder->manifest;
    tl_status status = tl_manifest_init(manifest, options, error);
    tl_writer_init(&recorder->writer, &manifest->options, 0);
    if (status != TL_OK)
        return status;
    if (manifest->options.max_shard_size > 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a recorder writes one file, not shards");
    if (manifest->options.engine == TL_ENGINE_CUFILE)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a recorder does not write through cuFile");
    uint64_t room = manifest->options.header_room;
    recorder->header_size = tl_measure_header(manifest, &(tl_output_shard){0});
    recorder->room = tl_max(room > 0 ? room : DEFAULT_ROOM, recorder->header_size);
    return tl_pad_header(manifest, &recorder->room, error);
}

static tl_status open_sink(tl_recorder *recorder, const char *path, tl_error *error) {
    tl_status status = TL_OK;
    if (recorder->has_path) {
        status = tl_target_open(&recorder->target, path, TL_TARGET_FILE,
                                &recorder->manifest.options, 0, error);
        if (status == TL_OK)
            status = tl_check_not_index(&recorder->target, error);
        if (status == TL_OK)
            status =
                tl_target_create(&recorder->target, 0, TL_WRITE_RECORDED, &recorder->sink, error);
    } else if (!recorder->sink->ops->write_at) {
        status = TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                         "this sink only appends, and a recorder writes its header last");
    }
    if (status != TL_OK)
        return status;
    recorder->start = recorder->sink->used;
    return tl_sink_reserve(recorder->sink, recorder->start + recorder->room, error);
}

static tl_status open_recorder(const char *path, tl_sink *sink, const tl_save_options *options,
                               tl_recorder **result, tl_error *error) {
    if (result)
        *result = NULL;
    if (!result || (!path && !sink))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "a recorder needs a path or a sink, and an output");
    tl_recorder *recorder = tl_allocate(1, sizeof *recorder);
    if (!recorder)
        return tl_fail_memory(error);
    *recorder = (tl_recorder){.target.scratch = TL_NO_SCRATCH,
                              .sink = sink,
                              .has_path = !sink,
                              .process = tl_sys_process()};
    tl_status status = set_up(recorder, options, error);
    if (status == TL_OK)
        status = open_sink(recorder, path, error);
    if (status == TL_OK)
        *result = recorder;
    else
        tl_recorder_discard(recorder);
    return status;
}

tl_status tl_recorder_open(const char *path, const tl_save_options *options, tl_recorder **recorder,
                           tl_error *error) {
    return open_recorder(path, NULL, options, recorder, error);
}

tl_status tl_recorder_open_sink(tl_sink *sink, const tl_save_options *options,
                                tl_recorder **recorder, tl_error *error) {
    return open_recorder(NULL, sink, options, recorder, error);
}

static tl_status check_usable(const tl_recorder *recorder, tl_error *error) {
    if (!recorder || recorder->process != tl_sys_process())
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "this needs a recorder that this process opened");
    return recorder->failure.status == TL_OK ? TL_OK : tl_fail_as(error, &recorder->failure);
}

/* Turns a measured size into the one that the header will have. A sink that can move its data
 * without copying does so in whole blocks. */
static tl_status fit_header(const tl_recorder *recorder, uint64_t *size, tl_error *error) {
    const tl_sink_ops *ops = recorder->sink->ops;
    if (*size > recorder->room && !ops->read_at)
        return TL_FAIL(error, TL_ERROR_FULL,
                       "the header would outgrow its room, and the data cannot be moved in a sink "
                       "with no read_at callback; set a larger header_room");
    *size = tl_max(*size, recorder->room);
    uint64_t in_blocks = recorder->room + tl_round_up(*size - recorder->room, 4 * TL_KIB);
    if (ops->insert && in_blocks <= TL_MAX_HEADER_SIZE)
        *size = in_blocks;
    return tl_pad_header(&recorder->manifest, size, error);
}

/* A file needs that only once its data is going to move. */
static tl_status reserve_finished(const tl_recorder *recorder, uint64_t header_size, uint64_t bytes,
                                  tl_error *error) {
    if (!recorder->sink->memory && header_size == recorder->room)
        return TL_OK;
    return tl_sink_reserve(recorder->sink, recorder->start + header_size + bytes, error);
}

/* Whatever a tensor is going to need is made sure of now, so that finishing does not fail for it.
 */
static tl_status record_last(tl_recorder *recorder, tl_error *error) {
    const tl_manifest *manifest = &recorder->manifest;
    const tl_item *item = manifest->items[manifest->count - 1];
    tl_sink *sink = recorder->sink;
    uint64_t measured = recorder->header_size + tl_measure_item(manifest, item);
    uint64_t header_size = measured;
    tl_status status = prefix_path(recorder, fit_header(recorder, &header_size, error), error);
    if (status == TL_OK)
        status = reserve_finished(recorder, header_size, manifest->bytes, error);
    if (status != TL_OK)
        return status;

    uint64_t used = sink->used;
    tl_piece piece = tl_piece_of(item, recorder->start + recorder->room);
    tl_error cause;
    recorder->writer.total = manifest->bytes;
    if (tl_writer_send(&recorder->writer, sink, &piece, 1, &cause) == TL_OK) {
        recorder->header_size = measured;
        return TL_OK;
    }
    if (sink->ops->rewind)
        sink->ops->rewind(sink, used);
    else
        recorder->failure = cause;
    return tl_fail_as(error, &cause);
}

tl_status tl_recorder_add(tl_recorder *recorder, const tl_input *tensor, tl_error *error) {
    tl_status status = check_usable(recorder, error);
    if (status == TL_OK)
        status =
            prefix_path(recorder, tl_manifest_add(&recorder->manifest, tensor, true, error), error);
    if (status != TL_OK)
        return status;
    /* The later tensors are not known yet, so only the earlier ones can tell packed codes. */
    tl_manifest *manifest = &recorder->manifest;
    status = tl_manifest_decide_casts(manifest, manifest->count - 1, NULL, error);
    status = status == TL_OK ? record_last(recorder, error) : prefix_path(recorder, status, error);
    if (status == TL_OK)
        return TL_OK;
    /* Giving back the failed tensor's room gave back that of the header too. */
    tl_manifest_drop_last(manifest);
    uint64_t header_size = recorder->header_size;
    if (fit_header(recorder, &header_size, NULL) == TL_OK)
        reserve_finished(recorder, header_size, manifest->bytes, NULL);
    return status;
}

static tl_status write_header(tl_recorder *recorder, tl_error *error) {
    const tl_manifest *manifest = &recorder->manifest;
    tl_output_shard shard = {manifest->items, manifest->count, recorder->header_size,
                             manifest->bytes};
    tl_status status = fit_header(recorder, &shard.header_size, error);
    if (status == TL_OK && shard.header_size > recorder->room)
        status = tl_sink_move_up(recorder->sink, recorder->start + recorder->room,
                                 shard.header_size - recorder->room, error);
    return status == TL_OK
               ? tl_send_header(manifest, recorder->sink, &shard, &recorder->start, error)
               : status;
}

static tl_status finish(tl_recorder *recorder, tl_error *error) {
    tl_status status = check_usable(recorder, error);
    if (status != TL_OK)
        return status;
    const tl_manifest *manifest = &recorder->manifest;
    tl_manifest_classify(manifest);
    status = tl_manifest_report_cast(manifest, TL_CAST_ROLES | TL_CAST_COUNTS,
                                     recorder->has_path ? recorder->target.path.text : NULL, error);
    if (status == TL_OK)
        status = write_header(recorder, error);
    if (status != TL_OK || !recorder->has_path)
        return status;
    const tl_target *target = &recorder->target;
    status = tl_sink_close(recorder->sink, error);
    recorder->sink = NULL;
    return status == TL_OK ? tl_target_replace(target, 0, tl_path_name(target->path.text), error)
                           : status;
}

tl_status tl_recorder_close(tl_recorder *recorder, tl_error *error) {
    tl_status status = recorder ? finish(recorder, error) : TL_OK;
    tl_recorder_discard(recorder);
    return status;
}

void tl_recorder_discard(tl_recorder *recorder) {
    /* A forked child must not remove the file that its parent is still writing. */
    if (!recorder || recorder->process != tl_sys_process())
        return;
    if (recorder->has_path)
        tl_sink_abandon(recorder->sink);
    tl_writer_free(&recorder->writer);
    tl_target_close(&recorder->target);
    tl_manifest_free(&recorder->manifest);
    free(recorder);
}
