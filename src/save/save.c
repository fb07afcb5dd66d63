#include "save/save.h"

#include "base/error.h"
#include "base/heap.h"
#include "driver/cufile.h"
#include "save/commit/commit.h"
#include "save/commit/overwrite.h"
#include "save/manifest/casting.h"
#include "save/manifest/divide.h"
#include "save/sink/file.h"

tl_save_job *tl_save_job_create(void) {
    tl_save_job *job = tl_allocate_zeroed(1, sizeof *job);
    if (job)
        job->target = (tl_target)TL_NO_TARGET;
    return job;
}

void tl_save_job_free(tl_save_job *job) {
    if (!job)
        return;
    tl_target_close(&job->target);
    tl_manifest_free(&job->manifest);
    free(job);
}

static bool is_folder(const tl_save_job *job) {
    return job->manifest.options.max_shard_size > 0;
}

tl_status tl_save_job_open_target(tl_save_job *job, const char *path, tl_error *error) {
    if (job->manifest.options.engine == TL_ENGINE_CUFILE && tl_cufile_require(path, error) != TL_OK)
        return TL_ERROR_UNSUPPORTED;
    tl_target *target = &job->target;
    tl_save_options options = job->manifest.options;
    if (job->is_async)
        options.progress = NULL;
    tl_status status =
        tl_target_open(target, path, is_folder(job) ? TL_TARGET_FOLDER : TL_TARGET_FILE, &options,
                       job->manifest.bytes, error);
    target->progress = job->manifest.options.progress;
    /* Only now do all the folders on the path exist. */
    job->manifest.refuses_loss = job->protects_source && tl_replaces_source(path, job->source);
    if (status == TL_OK)
        status = is_folder(job) ? tl_commit_prepare(target, &job->manifest,
                                                    (tl_provenance){.source = job->source}, error)
                                : tl_check_not_index(target, error);
    return status == TL_OK
               ? tl_manifest_report_cast(&job->manifest, TL_CAST_ROLES, target->path.text, error)
               : status;
}

tl_status tl_save_job_open(const char *path, const tl_input *tensors, size_t count,
                           const tl_save_options *options, bool is_async, tl_save_job **job,
                           tl_error *error) {
    *job = tl_save_job_create();
    tl_status status = *job ? tl_manifest_create(&(*job)->manifest, tensors, count, options, error)
                            : tl_fail_memory(error);
    if (status == TL_OK) {
        (*job)->is_async = is_async;
        return tl_save_job_open_target(*job, path, error);
    }
    if (path)
        tl_error_prefix_path(error, path);
    return status;
}

/* A save that waits for the storage anyway writes to it directly. One that does not leaves its
 * bytes in the page cache, which is quicker to return from. */
static tl_status write_file(const tl_save_job *job, tl_writer *writer, size_t number,
                            const tl_feed *feed, tl_error *error) {
    const tl_output_shard *shard = &job->manifest.shards[number];
    tl_write_mode mode = shard->data_size < TL_MIB ? TL_WRITE_SMALL : TL_WRITE_CACHED;
    if (job->target.sync && shard->data_size >= TL_SHORTEST_DIRECT)
        mode = TL_WRITE_DIRECT;
    if (job->manifest.options.engine == TL_ENGINE_CUFILE)
        mode = TL_WRITE_CUFILE;
    tl_sink *sink = NULL;
    uint64_t start = 0;
    tl_status status = tl_target_create(&job->target, number, mode, &sink, error);
    if (status == TL_OK)
        status = tl_write_shard(writer, sink, &job->manifest, shard, feed, &start, error);
    const tl_save_options *options = &job->manifest.options;
    if (status == TL_OK && options->on_fallback && tl_file_sink_fallback(sink))
        options->on_fallback(options->fallback_context, tl_file_sink_fallback(sink));
    return tl_file_sink_finish(sink, status, error);
}

tl_status tl_save_job_run(tl_save_job *job, const tl_feed *feed, tl_error *error) {
    tl_target *target = &job->target;
    tl_writer writer;
    tl_writer_init(&writer, &job->manifest.options, job->manifest.bytes);
    tl_status status = tl_writer_report(&writer, error);
    for (size_t i = 0; status == TL_OK && i < job->manifest.shard_count; i++)
        status = write_file(job, &writer, i, feed, error);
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
    return is_folder(job) ? tl_commit_folder(target, &job->manifest,
                                             (tl_provenance){.source = job->source}, error)
                          : tl_target_replace(target, 0, tl_path_name(target->path.text), error);
}

tl_status tl_save(const char *path, const tl_input *tensors, size_t count,
                  const tl_save_options *options, tl_error *error) {
    tl_save_job *job = NULL;
    tl_status status = tl_save_job_open(path, tensors, count, options, false, &job, error);
    if (status == TL_OK)
        status = tl_save_job_run(job, NULL, error);
    tl_save_job_free(job);
    return status;
}
