#include "save/save.h"

#include "base/error.h"
#include "driver/cufile.h"
#include "os/thread_group.h"
#include "save/commit/commit.h"
#include "save/commit/overwrite.h"
#include "save/manifest/casting.h"
#include "save/manifest/divide.h"
#include "save/sink/file.h"

enum {
    LEAST_FILES_AT_ONCE = 4
};

void tl_save_job_close(tl_save_job *job) {
    tl_target_close(&job->target);
    tl_manifest_free(&job->manifest);
}

tl_status tl_save_job_open_target(tl_save_job *job, const char *path, tl_error *error) {
    if (job->manifest.options.engine == TL_ENGINE_CUFILE && tl_cufile_require(path, error) != TL_OK)
        return TL_ERROR_UNSUPPORTED;
    tl_target *target = &job->target;
    tl_save_options options = job->manifest.options;
    if (job->is_async)
        options.progress = NULL;
    tl_target_kind kind = options.max_shard_size > 0 ? TL_TARGET_FOLDER : TL_TARGET_FILE;
    tl_status status = tl_target_open(target, path, kind, &options, job->manifest.bytes, error);
    target->progress = job->manifest.options.progress;
    /* Only now do all the folders on the path exist. */
    job->manifest.refuses_loss = job->protects_source && tl_replaces_source(path, job->source);
    if (status == TL_OK)
        status =
            tl_commit_prepare(target, (tl_replacement){&job->manifest, job->source, NULL}, error);
    return status == TL_OK
               ? tl_manifest_report_cast(&job->manifest, TL_CAST_ROLES, target->path.text, error)
               : status;
}

tl_status tl_save_job_open(tl_save_job *job, const char *path, const tl_input *tensors,
                           size_t count, const tl_save_options *options, tl_error *error) {
    tl_status status = tl_manifest_create(&job->manifest, tensors, count, options, error);
    if (status == TL_OK)
        return tl_save_job_open_target(job, path, error);
    if (path)
        tl_error_prefix_path(error, path);
    return status;
}

/* A save that waits for the storage anyway writes to it directly. One that does not leaves its
 * bytes in the page cache, which is quicker to return from. */
static tl_write_mode mode_for(const tl_save_job *job, const tl_output_shard *shard) {
    if (job->manifest.options.engine == TL_ENGINE_CUFILE)
        return TL_WRITE_CUFILE;
    if (job->target.sync && shard->data_size >= TL_SHORTEST_DIRECT)
        return TL_WRITE_DIRECT;
    return shard->data_size < TL_MIB ? TL_WRITE_SMALL : TL_WRITE_CACHED;
}

static tl_status close_file(void *list, size_t index, tl_error *error) {
    tl_sink **sinks = list;
    tl_sink *sink = sinks[index];
    sinks[index] = NULL;
    return tl_sink_close(sink, error);
}

/* The files are synced at once too. */
static tl_status write_files(const tl_save_job *job, tl_writer *writer, size_t first, size_t count,
                             const tl_feed *feed, tl_error *error) {
    const tl_save_options *options = &job->manifest.options;
    const tl_output_shard *shards = &job->manifest.shards[first];
    tl_sink *sinks[TL_MOST_RUNS] = {NULL};
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status =
            tl_target_create(&job->target, first + i, mode_for(job, &shards[i]), &sinks[i], error);
    if (status == TL_OK)
        status = tl_write_shards(writer, sinks, &job->manifest, shards, count, feed, error);
    for (size_t i = 0; status == TL_OK && options->on_fallback && i < count; i++) {
        if (tl_file_sink_fallback(sinks[i]))
            options->on_fallback(options->fallback_context, tl_file_sink_fallback(sinks[i]));
    }
    size_t threads = !job->target.sync ? 1 : options->threads ? options->threads : count;
    if (status == TL_OK)
        status = tl_run_tasks(
            &(tl_tasks){close_file, sinks, count, threads, .context = options->context}, error);
    for (size_t i = 0; i < count; i++)
        tl_file_sink_abandon(sinks[i]);
    return status;
}

/* Each has two descriptors, and the program needs most of those. */
static size_t count_files_at_once(const tl_manifest *manifest) {
    if (manifest->shard_count == 1)
        return 1;
    size_t wanted = tl_max(tl_context_cpus(manifest->options.context), LEAST_FILES_AT_ONCE);
    return tl_clamp(tl_min(wanted, tl_sys_most_files() / 16), 1, TL_MOST_RUNS);
}

tl_status tl_save_job_run(tl_save_job *job, const tl_feed *feed, tl_error *error) {
    tl_target *target = &job->target;
    tl_writer writer;
    tl_writer_init(&writer, &job->manifest.options, job->manifest.bytes);
    tl_status status = tl_writer_report(&writer, error);
    size_t count = job->manifest.shard_count;
    for (size_t i = 0, step = count_files_at_once(&job->manifest); status == TL_OK && i < count;
         i += step)
        status = write_files(job, &writer, i, tl_min(step, count - i), feed, error);
    /* Before the last report, so that a caller who hears a warning can still cancel. */
    if (status == TL_OK && !job->is_async)
        status = tl_manifest_report_cast(&job->manifest, TL_CAST_COUNTS, target->path.text, error);
    if (status == TL_OK)
        status = tl_writer_report(&writer, error);
    tl_writer_free(&writer);
    if (status == TL_ERROR_CANCELLED)
        tl_error_prefix_path(error, target->path.text);
    if (status != TL_OK)
        return tl_target_explain(target, status, error);
    target->done = target->total;
    return tl_commit(target, (tl_replacement){&job->manifest, job->source, NULL}, error);
}

tl_status tl_save(const char *path, const tl_input *tensors, size_t count,
                  const tl_save_options *options, tl_error *error) {
    tl_save_job job = TL_NO_SAVE_JOB;
    tl_status status = tl_save_job_open(&job, path, tensors, count, options, error);
    if (status == TL_OK)
        status = tl_save_job_run(&job, NULL, error);
    tl_save_job_close(&job);
    return status;
}
