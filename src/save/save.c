#include "save/save.h"

#include "base/error.h"
#include "driver/cufile.h"
#include "save/commit/commit.h"
#include "save/commit/overwrite.h"
#include "save/manifest/casting.h"
#include "save/manifest/divide.h"
#include "save/sink/file.h"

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
