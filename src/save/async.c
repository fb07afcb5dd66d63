/* A save in the background. The snapshot is the files' data, made by the writer in a buffer sink,
 * and laid out so that it goes to the storage from there with no further copy. */
#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "memory/device.h"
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

/* The kernel would grant the address space, and kill the process when the bytes arrive. */
static tl_status check_room(uint64_t size, tl_error *error) {
    if (size > 64 * TL_MIB && size > tl_usable_memory())
        return TL_FAIL(error, TL_ERROR_MEMORY,
                       "a snapshot of %" PRIu64 " MB does not fit in memory; use a plain save",
                       size / 1000000);
    return TL_OK;
}

tl_status tl_snapshot_allocate(tl_device device, size_t size, tl_buffer **buffer, tl_error *error) {
    if (!buffer)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_snapshot_allocate needs an output");
    *buffer = NULL;
    const tl_gpu *gpu = NULL;
    tl_status status = check_room(size, error);
    if (status == TL_OK)
        status = tl_gpu_find(device, &gpu, error);
    if (status == TL_OK)
        status = gpu ? tl_buffer_create_pinned(gpu, size, buffer, error)
                     : tl_buffer_allocate_host(size, buffer, error);
    if (status == TL_OK)
        tl_sys_madvise((*buffer)->data, size, MADV_WIPEONFORK);
    return status;
}

static tl_status obtain_snapshot(tl_saving *saving, tl_error *error) {
    const tl_manifest *manifest = &saving->job.manifest;
    tl_buffer *given = manifest->options.snapshot;
    uint64_t size = 0;
    for (size_t i = 0; i < manifest->shard_count; i++)
        size = offset_after(size, &manifest->shards[i]) + manifest->shards[i].data_size;
    if (!given)
        return tl_snapshot_allocate((tl_device){0}, size, &saving->snapshot, error);
    if (given->gpu || given->size < size)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "the snapshot needs a buffer of %" PRIu64 " bytes on the host", size);
    saving->snapshot = tl_buffer_retain(given);
    return TL_OK;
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
    if (status == TL_OK)
        sink->is_pinned = saving->snapshot->pinned_by;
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
    tl_buffer_unref(saving->snapshot);
}

static void *save_snapshot(void *argument) {
    tl_saving *saving = argument;
    saving->outcome.status = tl_save_job_run(&saving->job, NULL, &saving->outcome);
    free_job_and_snapshot(saving);
    saving->is_done = true;
    return NULL;
}

static tl_status start(tl_saving *saving, const char *path, tl_error *error) {
    tl_status status = obtain_snapshot(saving, error);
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
