#include "save/write_shard.h"

#include "base/error.h"
#include "base/heap.h"
#include "save/manifest/casting.h"
#include "save/manifest/divide.h"
#include "save/manifest/print.h"

tl_piece tl_piece_of(const tl_item *item, uint64_t data_start) {
    return (tl_piece){.source = item->source,
                      .dtype = item->info.dtype,
                      .offset = data_start + item->info.offset,
                      .size = item->info.size,
                      .sums = item->sums.blocks ? &item->sums : NULL};
}

/* The caller frees the pieces, which are NULL when memory runs out. */
static tl_run run_of(tl_sink *sink, const tl_output_shard *shard, uint64_t data_start,
                     bool with_sums) {
    tl_piece *pieces = tl_allocate(shard->count, sizeof *pieces);
    for (size_t i = 0; pieces && i < shard->count; i++) {
        pieces[i] = tl_piece_of(shard->items[i], data_start);
        if (!with_sums)
            pieces[i].sums = NULL;
        if (!sink) /* The pass that writes will count. */
            pieces[i].source.loss = NULL;
    }
    return (tl_run){sink, pieces, shard->count};
}

static tl_status send_and_free(tl_writer *writer, const tl_run *runs, size_t count,
                               tl_error *error) {
    bool are_whole = true;
    for (size_t i = 0; i < count; i++)
        are_whole &= runs[i].pieces != NULL;
    tl_status status =
        are_whole ? tl_writer_send_runs(writer, runs, count, error) : tl_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        free((void *)runs[i].pieces);
    return status;
}

tl_status tl_send_items(tl_writer *writer, tl_sink *sink, const tl_output_shard *shard,
                        uint64_t data_start, bool with_sums, tl_error *error) {
    tl_run run = run_of(sink, shard, data_start, with_sums);
    return send_and_free(writer, &run, 1, error);
}

tl_status tl_send_header(const tl_manifest *manifest, tl_sink *sink, const tl_output_shard *shard,
                         uint64_t *start, tl_error *error) {
    tl_builder header = {0};
    tl_print_header(&header, manifest, shard);
    tl_status status = TL_OK;
    if (header.has_failed)
        status = tl_fail_memory(error);
    else if (sink->ops->write_at)
        status = tl_sink_write_at(sink, *start, header.data, header.size, error);
    else
        status = tl_sink_write(sink, header.data, header.size, start, error);
    free(header.data);
    return status;
}

/* The header holds the checksums and has to go first, so they take a pass of their own. */
static tl_status write_in_order(tl_writer *writer, tl_sink *sink, const tl_manifest *manifest,
                                const tl_output_shard *shard, uint64_t *start, tl_error *error) {
    tl_status status = TL_OK;
    if (manifest->options.checksum)
        status = tl_send_items(writer, NULL, shard, 0, true, error);
    if (status == TL_OK)
        status = tl_send_header(manifest, sink, shard, start, error);
    if (status == TL_OK)
        status = tl_send_items(writer, sink, shard, *start + shard->header_size, false, error);
    return status;
}

tl_status tl_write_shards(tl_writer *writer, tl_sink *const *sinks, const tl_manifest *manifest,
                          const tl_output_shard *shards, size_t count, const tl_feed *feed,
                          tl_error *error) {
    uint64_t starts[TL_MOST_RUNS];
    tl_status status = TL_OK;
    for (size_t i = 0; i < count; i++)
        starts[i] = sinks[i]->used;
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status = tl_sink_reserve(sinks[i], starts[i] + shards[i].header_size + shards[i].data_size,
                                 error);
    if (status == TL_OK && !feed && count > 0) {
        tl_run runs[TL_MOST_RUNS];
        for (size_t i = 0; i < count; i++)
            runs[i] = run_of(sinks[i], &shards[i], starts[i] + shards[i].header_size, true);
        status = send_and_free(writer, runs, count, error);
    }
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        if (feed)
            status = feed->send(feed->context, writer, sinks[i], &shards[i],
                                starts[i] + shards[i].header_size, error);
        if (status == TL_OK)
            status = tl_send_header(manifest, sinks[i], &shards[i], &starts[i], error);
    }
    return status;
}

static tl_status write_manifest(const tl_manifest *manifest, tl_sink *sink, uint64_t *offset,
                                tl_error *error) {
    tl_writer writer;
    tl_writer_init(&writer, &manifest->options, manifest->bytes);
    uint64_t start = sink->used;
    tl_status status = tl_writer_report(&writer, error);
    if (status == TL_OK)
        status = sink->ops->write_at
                     ? tl_write_shards(&writer, &sink, manifest, manifest->shards, 1, NULL, error)
                     : write_in_order(&writer, sink, manifest, manifest->shards, &start, error);
    if (status == TL_OK)
        status = tl_writer_report(&writer, error);
    if (status == TL_OK)
        status = tl_manifest_report_cast(manifest, TL_CAST_ROLES | TL_CAST_COUNTS, NULL, error);
    if (status == TL_OK && offset)
        *offset = start;
    if (status != TL_OK && sink->ops->rewind)
        sink->ops->rewind(sink, start);
    tl_writer_free(&writer);
    return status;
}

/* Free the manifest after a failure too. */
static tl_status plan_one_file(tl_manifest *manifest, const tl_input *tensors, size_t count,
                               const tl_save_options *options, tl_error *error) {
    tl_status status = tl_manifest_create(manifest, tensors, count, options, error);
    if (status == TL_OK && manifest->options.max_shard_size > 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a sink takes one file; tl_save writes shards");
    return status;
}

tl_status tl_write_size(const tl_input *tensors, size_t count, const tl_save_options *options,
                        uint64_t *size, tl_error *error) {
    if (!size)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_write_size needs an output");
    tl_manifest manifest;
    tl_status status = plan_one_file(&manifest, tensors, count, options, error);
    *size = status == TL_OK ? manifest.shards->header_size + manifest.shards->data_size : 0;
    tl_manifest_free(&manifest);
    return status;
}

tl_status tl_write(tl_sink *sink, const tl_input *tensors, size_t count,
                   const tl_save_options *options, uint64_t *offset, tl_error *error) {
    if (!sink)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_write needs a sink");
    tl_manifest manifest;
    tl_status status = plan_one_file(&manifest, tensors, count, options, error);
    if (status == TL_OK)
        status = write_manifest(&manifest, sink, offset, error);
    tl_manifest_free(&manifest);
    return status;
}
