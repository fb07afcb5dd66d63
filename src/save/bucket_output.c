/* The output whose shards are uploaded to a bucket. */
#include "base/error.h"
#include "base/heap.h"
#include "format/filename.h"
#include "net/endpoint.h"
#include "os/thread_group.h"
#include "save/commit/bucket.h"
#include "save/output.h"
#include "save/sink/upload.h"

/* A shard with fewer bytes has too few parts to keep the connections busy alone. */
#define LARGE_SHARD (256 * TL_MIB)

enum {
    SMALL_FILES_AT_ONCE = 4,
    COMPLETING_THREADS = 8,
};

typedef struct bucket_output {
    tl_output base;
    char *path;
    bool is_folder;
    bool is_draft;
    tl_bucket_plan plan;
    uint64_t budget; /* Of each upload. */
    tl_warner warner;
    size_t count;
    tl_upload *uploads[];
} bucket_output;

static tl_bucket_object object_at(bucket_output *output, const char *path) {
    return (tl_bucket_object){output->base.endpoint, path,
                              tl_cancel_check_of(&output->base.canceller)};
}

static tl_status check_name(const bucket_output *output, tl_error *error) {
    const char *leaf = output->base.endpoint->leaf;
    const char *problem = NULL;
    if (output->is_folder && tl_has_suffix(leaf, TL_SUFFIX))
        problem = "shards need a folder, and this names a file";
    else if (!output->is_folder && !leaf[0])
        problem = "cannot save a file there: this is a folder";
    else if (tl_filename_parse(leaf).role == TL_FILE_INDEX)
        problem = "this is the name of an index; save to its folder";
    return problem ? TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: %s",
                             tl_show_string(output->base.path).text, problem)
                   : TL_OK;
}

static tl_status locate(bucket_output *output, const tl_output_request *request, tl_error *error) {
    tl_output *base = &output->base;
    const tl_save_options *options = request->options;
    tl_status status = tl_bucket_open(request->path, TL_ENDPOINT_OPTIONS_OF(options),
                                      tl_cancel_check_of(&base->canceller), &base->endpoint, error);
    if (status != TL_OK)
        return status;
    const tl_endpoint *endpoint = base->endpoint;
    base->path = output->path = tl_concatenate(endpoint->folder, endpoint->leaf,
                                               output->is_folder && endpoint->leaf[0] ? "/" : "");
    status = output->path ? check_name(output, error) : tl_fail_memory(error);
    if (status == TL_OK && options->engine == TL_ENGINE_CUFILE)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "%s: cuFile writes only local files",
                       tl_show_string(output->path).text);
    output->plan = (tl_bucket_plan){object_at(output, output->path), .canceller = &base->canceller};
    if (status == TL_OK && output->is_folder)
        status = tl_bucket_plan_create(&output->plan, request->replacement, request->is_draft,
                                       TL_WARNER_OF(options), error);
    else if (status == TL_OK)
        status = tl_bucket_check_file(&output->plan, request->replacement, error);
    return status;
}

static tl_status open_output(const tl_output_request *request, tl_output **result,
                             tl_error *error) {
    const tl_manifest *manifest = request->replacement.manifest;
    const tl_save_options *options = request->options;
    size_t count = manifest->shard_count;
    bucket_output *output = tl_allocate_zeroed(sizeof *output + count * sizeof(tl_upload *), 1);
    *result = output ? &output->base : NULL;
    if (!output)
        return tl_fail_memory(error);
    size_t at_once =
        manifest->bytes / count >= LARGE_SHARD ? 1 : tl_min(count, SMALL_FILES_AT_ONCE);
    output->base =
        (tl_output){&tl_bucket_output_ops, "", .files_at_once = at_once, .closing_waits = true,
                    tl_canceller_of(request->is_async ? NULL : options->progress,
                                    options->progress_context, 0, manifest->bytes)};
    output->is_folder = options->max_shard_size > 0;
    output->is_draft = request->is_draft;
    output->budget = (request->is_batched ? TL_BATCHED_UPLOAD_BUDGET : TL_UPLOAD_BUDGET) / at_once;
    output->warner = request->is_async ? (tl_warner){0} : TL_WARNER_OF(options);
    output->count = count;
    return locate(output, request, error);
}

static char *path_of(const tl_output *base, size_t number) {
    const bucket_output *output = (const bucket_output *)base;
    return output->is_folder ? tl_bucket_shard_path(&output->plan, number)
                             : tl_concatenate(output->path, "", "");
}

static tl_status create(tl_output *base, size_t number, const tl_output_shard *shard,
                        tl_sink **sink, tl_error *error) {
    bucket_output *output = (bucket_output *)base;
    char *path = path_of(base, number);
    tl_upload_setup setup = {object_at(output, path), shard->header_size + shard->data_size,
                             output->budget, output->plan.generation != 0};
    tl_status status =
        path ? tl_upload_open(&setup, &output->uploads[number], error) : tl_fail_memory(error);
    *sink = status == TL_OK ? tl_upload_sink(output->uploads[number]) : NULL;
    free(path);
    return status;
}

static tl_status complete(void *uploads, size_t index, tl_error *error) {
    return tl_upload_complete(((tl_upload **)uploads)[index], error);
}

/* Without an index, completing the one file is what commits. */
static tl_status finish(tl_output *base, tl_replacement replacement, tl_status status,
                        tl_error *error) {
    bucket_output *output = (bucket_output *)base;
    bool has_index = output->plan.generation != 0;
    if (status == TL_OK && !output->is_draft)
        status =
            tl_run_tasks(&(tl_tasks){complete, output->uploads, output->count, COMPLETING_THREADS,
                                     .canceller = has_index ? &base->canceller : NULL},
                         error);
    if (status != TL_OK || has_index)
        return status == TL_OK
                   ? tl_bucket_commit(&output->plan, replacement.manifest, output->warner, error)
                   : status;
    char *path = path_of(base, 0);
    if (path)
        tl_bucket_sweep_file(object_at(output, path));
    free(path);
    return TL_OK;
}

static tl_status discard_shard(void *context, size_t number, tl_error *error) {
    bucket_output *output = context;
    bool is_litter = output->plan.generation && !output->plan.may_be_committed &&
                     (output->is_draft || tl_upload_may_exist(output->uploads[number]));
    tl_upload_free(output->uploads[number]);
    output->uploads[number] = NULL;
    char *path = is_litter ? path_of(&output->base, number) : NULL;
    tl_status status =
        path ? tl_delete_object((tl_bucket_object){output->base.endpoint, .path = path}, error)
             : TL_OK;
    free(path);
    return status;
}

/* A store that fails one removal is not asked for more. */
static void close_output(tl_output *base) {
    bucket_output *output = (bucket_output *)base;
    size_t threads = output->plan.may_be_committed ? 1 : COMPLETING_THREADS;
    tl_run_tasks(&(tl_tasks){discard_shard, output, output->count, .threads = threads}, NULL);
    for (size_t i = 0; i < output->count; i++)
        tl_upload_free(output->uploads[i]);
    tl_endpoint_release(base->endpoint);
    free(output->path);
    free(output);
}

const tl_output_ops tl_bucket_output_ops = {open_output, create, path_of, finish, close_output};
