#include "save/save.h"

#include "base/error.h"
#include "driver/cufile.h"
#include "os/thread_group.h"
#include "save/commit/overwrite.h"
#include "save/manifest/casting.h"
#include "save/manifest/divide.h"
#include "save/sink/file.h"

void tl_save_job_close(tl_save_job *job) {
    tl_output_close(job->output);
    tl_manifest_free(&job->manifest);
}

tl_status tl_output_open(const tl_output_request *request, tl_output **output, tl_error *error) {
    bool is_url = request->path && tl_is_url(request->path);
    return (is_url ? &tl_bucket_output_ops : &tl_local_output_ops)->open(request, output, error);
}

tl_status tl_save_job_open_output(tl_save_job *job, const char *path, tl_error *error) {
    tl_manifest *manifest = &job->manifest;
    if (manifest->options.engine == TL_ENGINE_CUFILE && tl_cufile_require(path, error) != TL_OK)
        return TL_ERROR_UNSUPPORTED;
    tl_output_request request = {path,
                                 &manifest->options,
                                 {manifest, job->source, NULL},
                                 .is_batched = job->source != NULL,
                                 .is_async = job->is_async};
    tl_status status = tl_output_open(&request, &job->output, error);
    if (status != TL_OK)
        return status;
    /* Only now do all the folders on the path exist. */
    manifest->refuses_loss =
        job->protects_source &&
        tl_replaces_source(job->output->endpoint ? job->output->path : path, job->source);
    return tl_manifest_report_cast(manifest, TL_CAST_ROLES, job->output->path, error);
}

tl_status tl_save_job_open(tl_save_job *job, const char *path, const tl_input *tensors,
                           size_t count, const tl_save_options *options, tl_error *error) {
    tl_status status = tl_manifest_create(&job->manifest, tensors, count, options, error);
    if (status == TL_OK)
        return tl_save_job_open_output(job, path, error);
    if (path)
        tl_error_prefix_path(error, path);
    return status;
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
        status = job->output->ops->create(job->output, first + i, &shards[i], &sinks[i], error);
    if (status == TL_OK)
        status = tl_write_shards(writer, sinks, &job->manifest, shards, count, feed, error);
    for (size_t i = 0; status == TL_OK && options->on_fallback && i < count; i++) {
        if (tl_file_sink_fallback(sinks[i]))
            options->on_fallback(options->fallback_context, tl_file_sink_fallback(sinks[i]));
    }
    size_t threads = !job->output->closing_waits ? 1 : options->threads ? options->threads : count;
    if (status == TL_OK)
        status = tl_run_tasks(
            &(tl_tasks){close_file, sinks, count, threads, options->context, writer->canceller},
            error);
    for (size_t i = 0; i < count; i++)
        tl_sink_abandon(sinks[i]);
    return status;
}

tl_status tl_save_job_run(tl_save_job *job, const tl_feed *feed, tl_error *error) {
    tl_output *output = job->output;
    const tl_manifest *manifest = &job->manifest;
    tl_writer writer;
    tl_writer_init(&writer, &manifest->options, manifest->bytes);
    if (output->endpoint) {
        output->canceller =
            tl_canceller_of(writer.progress, writer.progress_context, 0, writer.total);
        writer.canceller = &output->canceller;
    }
    tl_status status = tl_writer_report(&writer, error);
    for (size_t i = 0; status == TL_OK && i < manifest->shard_count; i += output->files_at_once)
        status = write_files(job, &writer, i,
                             tl_min(output->files_at_once, manifest->shard_count - i), feed, error);
    /* Before the last report, so that a caller who hears a warning can still cancel. */
    if (status == TL_OK && !job->is_async)
        status = tl_manifest_report_cast(manifest, TL_CAST_COUNTS, output->path, error);
    if (status == TL_OK)
        status = tl_writer_report(&writer, error);
    tl_writer_free(&writer);
    if (status == TL_ERROR_CANCELLED)
        tl_error_prefix_path(error, output->path);
    return output->ops->finish(output, (tl_replacement){manifest, job->source, NULL}, status,
                               error);
}

tl_status tl_save(const char *path, const tl_input *tensors, size_t count,
                  const tl_save_options *options, tl_error *error) {
    tl_save_job job = {0};
    tl_status status = tl_save_job_open(&job, path, tensors, count, options, error);
    if (status == TL_OK)
        status = tl_save_job_run(&job, NULL, error);
    tl_save_job_close(&job);
    return status;
}
