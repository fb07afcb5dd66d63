#include "tools/pull/download.h"

#include "base/crc32c.h"
#include "base/error.h"
#include "base/heap.h"
#include "load/pieces.h"
#include "os/machine.h"
#include "os/path.h"
#include "os/thread_group.h"
#include "save/save.h"
#include "save/sink/file.h"

#define SUM_BLOCK TL_PIECE_ELEMENTS

enum {
    BATCH_PIECES = 256,
    MOST_AT_ONCE = 8,
    SHARED_DEPTH = 64, /* The requests in flight for all of those. */
};

static tl_path sums_path(const char *path) {
    tl_path sums = tl_path_join("", path);
    memcpy(sums.text + strlen(sums.text) - strlen(TL_PARTIAL_SUFFIX), ".sums", sizeof ".sums");
    return sums;
}

void tl_remove_partial(const char *path) {
    tl_sys_unlink(sums_path(path).text);
    tl_sys_unlink(path);
}

void tl_download_free(tl_download *download) {
    tl_sha256_drop(&download->digest);
    free(download->path);
}

static void keep_valid_bytes(tl_download *download, const tl_file *bytes, const tl_file *sums,
                             tl_canceller *canceller) {
    void *block = tl_allocate(SUM_BLOCK, 1);
    while (block && download->kept < download->source->size && tl_should_continue(canceller)) {
        size_t some = tl_min(download->source->size - download->kept, SUM_BLOCK);
        uint32_t sum = 0;
        if (tl_file_read(sums, &sum, sizeof sum, download->kept / SUM_BLOCK * sizeof sum, NULL) !=
                TL_OK ||
            tl_file_read(bytes, block, some, download->kept, NULL) != TL_OK ||
            sum != tl_crc32c(block, some))
            break;
        if (download->version.sha256[0])
            tl_sha256_add(&download->digest, block, some);
        download->kept += some;
    }
    free(block);
}

/* A file with a second name is a committed one, whose pull was killed before it cleared up. */
static bool is_private(const char *path) {
    struct statx found;
    return tl_sys_stat(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, &found) == 0 &&
           S_ISREG(found.stx_mode) && found.stx_nlink <= 1;
}

void tl_download_resume(tl_download *download, tl_canceller *canceller) {
    tl_path beside = sums_path(download->path);
    tl_file bytes = {.descriptor = -1};
    tl_file sums = {.descriptor = -1};
    if (is_private(download->path) &&
        tl_file_open(&bytes, download->path, 0, NULL, NULL) == TL_OK &&
        tl_file_open(&sums, beside.text, 0, NULL, NULL) == TL_OK)
        keep_valid_bytes(download, &bytes, &sums, canceller);
    tl_file_close(&sums);
    tl_file_close(&bytes);
    if (download->kept == 0 && !canceller->is_cancelled)
        tl_remove_partial(download->path);
}

static bool report(void *context, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    tl_downloader *downloader = context;
    return !downloader->progress ||
           downloader->progress(downloader->progress_context,
                                downloader->total ? downloader->done : 0, downloader->total);
}

void tl_downloader_init(tl_downloader *downloader, tl_progress_callback progress, void *context) {
    *downloader = (tl_downloader){
        progress, context, .canceller = tl_canceller_of(report, downloader, 0, 0), .at_once = 1};
}

tl_status tl_downloader_report(tl_downloader *downloader, tl_error *error) {
    if (!downloader->canceller.is_cancelled && report(downloader, 0, 0))
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_CANCELLED, "the download was cancelled");
}

bool tl_downloader_should_continue(void *downloader) {
    tl_downloader *self = downloader;
    return tl_should_continue(&self->canceller) && !self->has_failed;
}

/* One core hashes one file, and no more than that. */
size_t tl_count_downloads_at_once(const tl_source *source, size_t count) {
    return source->connections == 1 ? 1
                                    : tl_clamp(tl_min(tl_usable_cpus(), count), 1, MOST_AT_ONCE);
}

typedef struct tasks {
    tl_downloader *downloader;
    tl_status (*run)(void *context, size_t index, tl_error *error);
    void *context;
} tasks;

static tl_status run_task(void *argument, size_t index, tl_error *error) {
    const tasks *tasks = argument;
    if (!tl_downloader_should_continue(tasks->downloader))
        return TL_OK;
    tl_status status = tasks->run(tasks->context, index, error);
    return status == TL_OK || atomic_exchange(&tasks->downloader->has_failed, true) ? TL_OK
                                                                                    : status;
}

tl_status tl_downloader_run(tl_downloader *downloader,
                            tl_status (*task)(void *context, size_t index, tl_error *error),
                            void *context, size_t count, tl_error *error) {
    return tl_run_tasks(&(tl_tasks){run_task, &(tasks){downloader, task, context}, count,
                                    downloader->at_once, .canceller = &downloader->canceller},
                        error);
}

/* One file while it arrives. */
typedef struct receiver {
    tl_download *download;
    tl_downloader *downloader;
    uint64_t counted; /* Of the downloader's bytes that are done. */
    tl_piece_stream *stream;
    tl_writer writer;
    tl_sink *bytes;
    tl_sink *sums;
    /* The pieces that the writer's threads sum and write at once. */
    size_t count;
    tl_tensor *tensors[BATCH_PIECES];
    tl_piece pieces[BATCH_PIECES];
    tl_sums piece_sums[BATCH_PIECES];
    tl_block_sum blocks[BATCH_PIECES];
} receiver;

static bool note_progress(void *context, uint64_t done, uint64_t total) {
    (void)total;
    receiver *receiver = context;
    if (done > receiver->counted) {
        receiver->downloader->done += done - receiver->counted;
        receiver->counted = done;
    }
    return tl_downloader_should_continue(receiver->downloader);
}

static tl_status fill_batch(receiver *receiver, uint64_t end, tl_error *error) {
    for (uint64_t offset = receiver->bytes->used, i = 0; offset < end; i = ++receiver->count) {
        tl_status status = tl_piece_stream_next(receiver->stream, &receiver->tensors[i], error);
        if (status != TL_OK)
            return status;
        uint64_t size = tl_tensor_describe(receiver->tensors[i])->size;
        receiver->blocks[i] = (tl_block_sum){0};
        receiver->piece_sums[i] = (tl_sums){&receiver->blocks[i], 0, SUM_BLOCK, size};
        receiver->pieces[i] =
            (tl_piece){{.data = tl_tensor_data(receiver->tensors[i]), .dtype = TL_DTYPE_U8},
                       TL_DTYPE_U8,
                       offset,
                       size,
                       .sums = &receiver->piece_sums[i]};
        offset += size;
    }
    return TL_OK;
}

/* The first task writes the batch, and a second hashes it meanwhile. */
static tl_status write_or_hash(void *argument, size_t index, tl_error *error) {
    receiver *receiver = argument;
    if (index == 0)
        return tl_writer_send(&receiver->writer, receiver->bytes, receiver->pieces, receiver->count,
                              error);
    for (size_t i = 0; i < receiver->count; i++)
        tl_sha256_add(&receiver->download->digest, receiver->pieces[i].source.data,
                      receiver->pieces[i].size);
    return TL_OK;
}

/* Within the file's size, file systems let direct writes run side by side. */
static tl_status receive_batch(receiver *receiver, uint64_t end, tl_error *error) {
    size_t tasks = receiver->download->version.sha256[0] ? 2 : 1;
    tl_status status = fill_batch(receiver, end, error);
    if (status == TL_OK)
        status = tl_sink_reserve(receiver->bytes, end, error);
    if (status == TL_OK)
        status = tl_run_tasks(&(tl_tasks){write_or_hash, receiver, tasks, .threads = tasks}, error);
    uint32_t crcs[BATCH_PIECES];
    size_t count = receiver->count;
    for (size_t i = 0; i < count; i++) {
        crcs[i] = receiver->blocks[i].crc;
        tl_tensor_free(receiver->tensors[i]);
    }
    receiver->count = 0;
    return status == TL_OK ? tl_sink_write(receiver->sums, crcs, count * sizeof *crcs, NULL, error)
                           : status;
}

static tl_status create_sinks(receiver *receiver, tl_error *error) {
    const tl_download *download = receiver->download;
    tl_file_setup bytes = {download->path, .used = download->kept,
                           .direct = download->source->size >= TL_SHORTEST_DIRECT, .sync = true};
    tl_path beside = sums_path(download->path);
    tl_file_setup sums = {beside.text,
                          .used = tl_count_blocks(download->kept, SUM_BLOCK) * sizeof(uint32_t)};
    tl_status status = tl_file_sink_create(&bytes, &receiver->bytes, error);
    return status == TL_OK ? tl_file_sink_create(&sums, &receiver->sums, error) : status;
}

/* An interruption loses what is in flight, so that is a small part of a small file too. Half of the
 * budget is written at once, which is a chunk for each CPU. */
static uint64_t budget_of(uint64_t size, size_t at_once) {
    return tl_clamp(size / 8, 4 * TL_MIB,
                    4 * TL_MIB * tl_clamp(tl_usable_cpus() / at_once, 16, 128));
}

static tl_status receive(receiver *receiver, const tl_model *whole, tl_error *error) {
    const tl_download *download = receiver->download;
    uint64_t size = download->source->size;
    size_t at_once = receiver->downloader->at_once;
    tl_load_options options = {.budget = budget_of(size, at_once),
                               .queue_depth = at_once > 2 ? SHARED_DEPTH / at_once : 0,
                               .progress = note_progress,
                               .progress_context = receiver};
    uint64_t step =
        tl_clamp(tl_fit_memory(options.budget / 2) / SUM_BLOCK, 1, BATCH_PIECES) * SUM_BLOCK;
    tl_status status = create_sinks(receiver, error);
    if (status == TL_OK)
        status = tl_piece_stream_open(whole, whole->tensors, 1, &download->kept, options,
                                      &receiver->stream, error);
    while (status == TL_OK && receiver->bytes->used < size)
        status = receive_batch(receiver, tl_min(receiver->bytes->used + step, size), error);
    tl_piece_stream_close(receiver->stream);
    tl_sink_abandon(receiver->sums);
    if (status == TL_OK)
        note_progress(receiver, size - download->kept, 0);
    return tl_file_sink_finish(receiver->bytes, status, error);
}

tl_status tl_download_complete(tl_download *download, tl_downloader *downloader, tl_error *error) {
    receiver *receiver = tl_allocate_zeroed(1, sizeof *receiver);
    if (!receiver)
        return tl_fail_memory(error);
    receiver->download = download;
    receiver->downloader = downloader;
    tl_writer_init(&receiver->writer, &(tl_save_options){0}, 0);
    tl_model *whole = NULL;
    tl_status status =
        tl_model_of_range(download->source, 0, download->source->size, &whole, error);
    if (status == TL_OK)
        status = receive(receiver, whole, error);
    tl_model_close(whole);
    tl_writer_free(&receiver->writer);
    free(receiver);
    if (status == TL_OK)
        status =
            tl_check_digest(&download->digest, &download->version, download->source->path, error);
    if (status == TL_ERROR_DAMAGED || status == TL_ERROR_CHANGED)
        tl_remove_partial(download->path);
    return status;
}
