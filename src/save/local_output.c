/* The output whose shards are built in a scratch folder, beside their destination. */
#include "base/error.h"
#include "base/heap.h"
#include "save/commit/commit.h"
#include "save/commit/overwrite.h"
#include "save/output.h"
#include "save/writer.h"

enum {
    LEAST_FILES_AT_ONCE = 4
};

typedef struct local_output {
    tl_output base;
    tl_target target;
    bool uses_cufile;
    bool is_draft;
} local_output;

/* Each has two descriptors, and the program needs most of those. */
static size_t count_files_at_once(const tl_output_request *request) {
    if (request->replacement.manifest->shard_count == 1)
        return 1;
    size_t wanted = tl_max(tl_context_cpus(request->options->context), LEAST_FILES_AT_ONCE);
    return tl_clamp(tl_min(wanted, tl_sys_most_files() / 16), 1, TL_MOST_RUNS);
}

static tl_status open_output(const tl_output_request *request, tl_output **result,
                             tl_error *error) {
    local_output *output = tl_allocate(1, sizeof *output);
    *result = output ? &output->base : NULL;
    if (!output)
        return tl_fail_memory(error);
    const tl_manifest *manifest = request->replacement.manifest;
    tl_target *target = &output->target;
    tl_save_options options = *request->options;
    options.progress = request->is_async ? NULL : options.progress;
    output->base = (tl_output){&tl_local_output_ops, target->path.text,
                               .files_at_once = count_files_at_once(request),
                               .closing_waits = !options.no_durable};
    output->uses_cufile = options.engine == TL_ENGINE_CUFILE;
    output->is_draft = request->is_draft;
    tl_target_kind kind = options.max_shard_size > 0 ? TL_TARGET_FOLDER : TL_TARGET_FILE;
    tl_status status =
        tl_target_open(target, request->path, kind, &options, manifest->bytes, error);
    target->progress = request->options->progress;
    if (status == TL_OK)
        status = tl_check_not_cached(target, error);
    if (status == TL_OK)
        status = tl_commit_prepare(target, request->replacement, error);
    if (request->is_async)
        target->warner = (tl_warner){0};
    return status;
}

/* A save that waits for the storage anyway writes to it directly. One that does not leaves its
 * bytes in the page cache, which is quicker to return from. */
static tl_write_mode mode_for(const local_output *output, const tl_output_shard *shard) {
    if (output->uses_cufile)
        return TL_WRITE_CUFILE;
    if (output->target.sync && shard->data_size >= TL_SHORTEST_DIRECT)
        return TL_WRITE_DIRECT;
    return shard->data_size < TL_MIB ? TL_WRITE_SMALL : TL_WRITE_CACHED;
}

static tl_status create(tl_output *base, size_t number, const tl_output_shard *shard,
                        tl_sink **sink, tl_error *error) {
    const local_output *output = (local_output *)base;
    return tl_target_create(&output->target, number, mode_for(output, shard), sink, error);
}

static char *path_of(const tl_output *output, size_t number) {
    return tl_concatenate(
        tl_scratch_file(&((const local_output *)output)->target.scratch, number).text, "", "");
}

static tl_status finish(tl_output *base, tl_replacement replacement, tl_status status,
                        tl_error *error) {
    local_output *output = (local_output *)base;
    tl_target *target = &output->target;
    for (size_t i = 0; status == TL_OK && output->is_draft && i < replacement.manifest->shard_count;
         i++)
        status = tl_target_apply_access(target, i, error);
    target->done = target->total;
    return status == TL_OK ? tl_commit(target, replacement, error)
                           : tl_target_explain(target, status, error);
}

static void close_output(tl_output *output) {
    tl_target_close(&((local_output *)output)->target);
    free(output);
}

const tl_output_ops tl_local_output_ops = {open_output, create, path_of, finish, close_output};
