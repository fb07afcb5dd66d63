/* A save in the background. The snapshot is the files' data, made by the writer in a buffer sink,
 * and laid out so that it goes to the storage from there with no further copy. */
#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "os/machine.h"
#include "os/system.h"
#include "os/thread_group.h"
#include "save/manifest/casting.h"
#include "save/save.h"

#define PAGE (4 * TL_KIB)

struct tl_saving {
    tl_save_job job;
    tl_buffer *snapshot;
    tl_thread_group thread_group;
    pid_t process; /* A forked child has the handle, but not its thread. */
    atomic_bool is_done;
    tl_error outcome;
};

/* Returns where a shard's data goes in the snapshot: at the same place in a page as in its file. */
static uint64_t offset_after(uint64_t used, const tl_output_shard *shard) {
    return tl_round_up(used, PAGE) + shard->header_size % PAGE;
}

static tl_status allocate_snapshot(tl_saving *saving, tl_error *error) {
    const tl_manifest *manifest = &saving->job.manifest;
    uint64_t size = 0;
    for (size_t i = 0; i < manifest->shard_count; i++)
        size = offset_after(size, &manifest->shards[i]) + manifest->shards[i].data_size;
    /* The kernel would grant the address space, and kill the process when the bytes arrive. */
    if (size > 64 * TL_MIB && size > tl_usable_memory())
        return TL_FAIL(error, TL_ERROR_MEMORY,
                       "a snapshot of %" PRIu64 " MB does not fit in memory; use a plain save",
                       size / 1000000);
    return tl_buffer_allocate_host(size, &saving->snapshot, error);
}

static tl_status take_snapshot(tl_saving *saving, tl_error *error) {
    const tl_manifest *manifest = &saving->job.manifest;
    unsigned char *memory = saving->snapshot->data;
    tl_buffer_sink storage;
    tl_sink *sink = NULL;
    tl_writer writer;
    tl_writer_init(&writer,
                   &(tl_save_options){.threads = manifest->options.threads,
                                      .context = manifest->options.context},
                   manifest->bytes);
    tl_status status =
        tl_buffer_sink_init(&storage, memory, saving->snapshot->size, 1, &sink, error);
    uint64_t used = 0;
    for (size_t i = 0; status == TL_OK && i < manifest->shard_count; i++) {
        const tl_output_shard *shard = &manifest->shards[i];
        uint64_t start = offset_after(used, shard);
        used = start + shard->data_size;
        status = tl_send_items(&writer, sink, shard, start, false, error);
        for (size_t k = 0; k < shard->count; k++) {
            tl_item *item = shard->items[k];
            item->source =
                (tl_array){.data = memory + start + item->info.offset, .dtype = item->info.dtype};
        }
    }
    tl_writer_free(&writer);
    return status;
}

static void free_job_and_snapshot(tl_saving *saving) {
    tl_save_job_close(&saving->job);
    tl_buffer_release(saving->snapshot);
}

static void *save_snapshot(void *argument) {
    tl_saving *saving = argument;
    saving->outcome.status = tl_save_job_run(&saving->job, NULL, &saving->outcome);
    free_job_and_snapshot(saving);
    saving->is_done = true;
    return NULL;
}

static tl_status start(tl_saving *saving, const char *path, tl_error *error) {
    tl_status status = allocate_snapshot(saving, error);
    if (status == TL_OK)
        status = take_snapshot(saving, error);
    tl_save_job *job = &saving->job;
    if (status == TL_OK)
        status = tl_manifest_report_cast(&job->manifest, TL_CAST_COUNTS, job->output->path, error);
    if (status == TL_OK)
        status = tl_thread_group_start(&saving->thread_group, 1, save_snapshot, saving, error);
    if (status != TL_OK)
        tl_error_prefix_path(error, path);
    return status;
}

tl_status tl_save_async(const char *path, const tl_input *tensors, size_t count,
                        const tl_save_options *options, tl_saving **result, tl_error *error) {
    if (!result)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_save_async needs an output");
    *result = NULL;
    tl_saving *saving = tl_allocate_zeroed(1, sizeof *saving);
    if (!saving)
        return tl_fail_memory(error);
    saving->process = tl_sys_process();
    saving->job.is_async = true;
    tl_status status = tl_save_job_open(&saving->job, path, tensors, count, options, error);
    if (status == TL_OK)
        status = start(saving, path, error);
    if (status == TL_OK) {
        *result = saving;
    } else {
        free_job_and_snapshot(saving);
        free(saving);
    }
    return status;
}

bool tl_saving_is_done(const tl_saving *saving) {
    return saving->is_done || saving->process != tl_sys_process();
}

tl_status tl_saving_wait(tl_saving *saving, tl_error *error) {
    if (!saving || saving->process != tl_sys_process())
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_saving_wait needs a save that this process started");
    tl_thread_group_join(&saving->thread_group);
    tl_status status =
        saving->outcome.status == TL_OK ? TL_OK : tl_fail_as(error, &saving->outcome);
    free(saving);
    return status;
}
