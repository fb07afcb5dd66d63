/* A file whose header is known beforehand, and whose tensors come in pieces. */
#include <tensorlift/draft.h>

#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/ranges.h"
#include "net/endpoint.h"
#include "os/path.h"
#include "os/system.h"
#include "save/manifest/casting.h"
#include "save/manifest/divide.h"
#include "save/save.h"
#include "save/sink/file.h"
#include "save/sink/upload.h"

typedef struct entry {
    const tl_item *item;
    tl_ranges ranges; /* Of the bytes that have come. */
    uint64_t written;
} entry;

struct tl_shard_writer {
    tl_manifest manifest;
    tl_manifest pieces; /* It checks and describes one piece at a time. */
    tl_writer writer;
    entry *entries;
    tl_names names;
    tl_sink *sink;         /* NULL once it has failed or finished. */
    tl_endpoint *endpoint; /* These three are for a URL. */
    tl_upload *upload;
    tl_canceller canceller;
    tl_path path;
    pid_t process;
};

static tl_text name_at(const void *entries, size_t position) {
    return ((const entry *)entries)[position].item->info.name;
}

static tl_status list_tensors(tl_shard_writer *writer, const tl_input *tensors, size_t count,
                              tl_save_options options, tl_error *error) {
    tl_manifest *manifest = &writer->manifest;
    if (options.engine == TL_ENGINE_CUFILE)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "pieces are not written through cuFile");
    options.struct_size = sizeof options;
    options.max_shard_size = 0;
    options.progress = NULL;
    tl_status status = tl_manifest_init(manifest, &options, error);
    if (status == TL_OK)
        status = tl_manifest_add_all(manifest, tensors, count, false, error);
    if (status == TL_OK)
        status = tl_manifest_divide(manifest, error);
    if (status != TL_OK)
        return status;
    writer->entries = tl_allocate_zeroed(count, sizeof(entry));
    if (!writer->entries || !tl_names_init(&writer->names, count, name_at, writer->entries))
        return tl_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        writer->entries[i].item = manifest->items[i];
        tl_names_add(&writer->names, i);
    }
    return tl_manifest_init(&writer->pieces, NULL, error);
}

static tl_status create_file(tl_shard_writer *writer, tl_error *error) {
    const tl_output_shard *shard = writer->manifest.shards;
    bool sync = !writer->manifest.options.no_durable;
    tl_file_setup setup = {.path = writer->path.text,
                           .direct = sync && shard->data_size >= TL_SHORTEST_DIRECT,
                           .truncates = true,
                           .sync = sync};
    tl_status status = tl_file_sink_create(&setup, &writer->sink, error);
    return status == TL_OK
               ? tl_sink_reserve(writer->sink, shard->header_size + shard->data_size, error)
               : status;
}

/* The callback is asked only whether to go on, while the network keeps a call waiting. */
static tl_status open_bucket(tl_shard_writer *writer, const char *url,
                             const tl_save_options *options, tl_error *error) {
    writer->canceller = tl_canceller_of(options->progress, options->progress_context, 0, 0);
    tl_status status =
        tl_bucket_open(url, TL_ENDPOINT_OPTIONS_OF(options), tl_cancel_check_of(&writer->canceller),
                       &writer->endpoint, error);
    if (status == TL_OK && !writer->endpoint->leaf[0])
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: this is a folder", tl_show_string(url).text);
    writer->path = tl_path_join("", url);
    return status;
}

static tl_status create_upload(tl_shard_writer *writer, tl_error *error) {
    const tl_output_shard *shard = writer->manifest.shards;
    tl_upload_setup setup = {
        {writer->endpoint, writer->path.text, tl_cancel_check_of(&writer->canceller)},
        shard->header_size + shard->data_size,
        .budget = TL_BATCHED_UPLOAD_BUDGET};
    tl_status status = tl_upload_open(&setup, &writer->upload, error);
    writer->sink = status == TL_OK ? tl_upload_sink(writer->upload) : NULL;
    return status;
}

tl_status tl_shard_writer_open(const char *path, const tl_input *tensors, size_t count,
                               const tl_save_options *given, tl_shard_writer **result,
                               tl_error *error) {
    if (result)
        *result = NULL;
    if (!path || !result)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_shard_writer_open needs a path and an output");
    tl_shard_writer *writer = tl_allocate_zeroed(1, sizeof *writer);
    if (!writer)
        return tl_fail_memory(error);
    writer->process = tl_sys_process();
    tl_save_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_save_options", error);
    if (status == TL_OK)
        status = tl_is_url(path) ? open_bucket(writer, path, &options, error)
                                 : tl_path_absolute(path, &writer->path, error);
    if (status == TL_OK && (status = list_tensors(writer, tensors, count, options, error)) != TL_OK)
        tl_error_prefix_path(error, path);
    tl_writer_init(&writer->writer, &writer->manifest.options, writer->manifest.bytes);
    if (status == TL_OK)
        status = (writer->endpoint ? create_upload : create_file)(writer, error);
    if (status == TL_OK)
        *result = writer;
    else
        tl_shard_writer_discard(writer);
    return status;
}

static tl_status check_usable(const tl_shard_writer *writer, tl_error *error) {
    if (writer && writer->sink && writer->process == tl_sys_process())
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_ARGUMENT,
                   "this needs a shard writer of this process that has not failed");
}

static tl_status refuse_piece(const tl_shard_writer *writer, const tl_item *given, uint64_t first,
                              const char *problem, tl_error *error) {
    return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: the piece of \"%s\" at element %" PRIu64 " %s",
                   tl_show_string(writer->path.text).text, tl_show(given->info.name).text, first,
                   problem);
}

static tl_status send_piece(tl_shard_writer *writer, const tl_item *given, uint64_t first,
                            tl_error *error) {
    size_t position = tl_names_find(&writer->names, given->info.name);
    entry *entry = position == TL_NO_POSITION ? NULL : &writer->entries[position];
    tl_dtype dtype = entry ? entry->item->info.dtype : 0;
    uint64_t bits = 0;
    uint64_t size = tl_count_elements(&given->info) * tl_dtype_bits(dtype) / 8;
    if (!entry ||
        (dtype != given->info.dtype &&
         dtype != tl_dtype_cast(given->info.dtype, writer->manifest.options.dtype)) ||
        !tl_multiply(first, tl_dtype_bits(dtype), &bits) || bits % 8 != 0 ||
        bits / 8 + size > entry->item->info.size)
        return refuse_piece(writer, given, first,
                            "is refused: no tensor of that name and dtype has room for it", error);
    int result = tl_ranges_add(&entry->ranges, bits / 8, bits / 8 + size);
    if (result < 0)
        return result == -EEXIST
                   ? refuse_piece(writer, given, first, "overlaps an earlier one", error)
                   : tl_fail_memory(error);
    tl_piece piece = tl_piece_of(entry->item, writer->manifest.shards->header_size);
    piece.source = given->source;
    piece.source.loss = entry->item->source.loss;
    piece.skipped = bits / 8;
    piece.offset += piece.skipped;
    piece.size = size;
    entry->written += size;
    return tl_writer_send(&writer->writer, writer->sink, &piece, 1, error);
}

static void abandon(tl_shard_writer *writer) {
    tl_sink_abandon(writer->sink);
    writer->sink = NULL;
}

tl_status tl_shard_writer_put(tl_shard_writer *writer, const tl_input *piece, uint64_t first,
                              tl_error *error) {
    tl_status status = check_usable(writer, error);
    if (status != TL_OK)
        return status;
    status = tl_manifest_add(&writer->pieces, piece, true, error);
    if (status == TL_OK) {
        status = send_piece(writer, writer->pieces.items[0], first, error);
        tl_manifest_drop_last(&writer->pieces);
    }
    if (status != TL_OK)
        abandon(writer);
    return status;
}

static tl_status finish(tl_shard_writer *writer, tl_error *error) {
    tl_status status = check_usable(writer, error);
    if (status != TL_OK)
        return status;
    for (size_t i = 0; status == TL_OK && i < writer->manifest.count; i++) {
        const entry *entry = &writer->entries[i];
        if (entry->written < entry->item->info.size)
            status = TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: some of tensor \"%s\" has not come",
                             tl_show_string(writer->path.text).text,
                             tl_show(entry->item->info.name).text);
    }
    if (status == TL_OK)
        status =
            tl_manifest_report_cast(&writer->manifest, TL_CAST_ROLES | TL_CAST_COUNTS, NULL, error);
    if (status == TL_OK)
        status = tl_send_header(&writer->manifest, writer->sink, writer->manifest.shards,
                                &(uint64_t){0}, error);
    if (status == TL_OK) {
        status = tl_sink_close(writer->sink, error);
        writer->sink = NULL;
    }
    return status == TL_OK && writer->upload ? tl_upload_complete(writer->upload, error) : status;
}

tl_status tl_shard_writer_close(tl_shard_writer *writer, tl_error *error) {
    tl_status status = writer ? finish(writer, error) : TL_OK;
    tl_shard_writer_discard(writer);
    return status;
}

void tl_shard_writer_discard(tl_shard_writer *writer) {
    if (!writer || writer->process != tl_sys_process())
        return;
    abandon(writer);
    tl_upload_free(writer->upload);
    tl_endpoint_release(writer->endpoint);
    tl_writer_free(&writer->writer);
    tl_names_free(&writer->names);
    for (size_t i = 0; writer->entries && i < writer->manifest.count; i++)
        tl_ranges_clear(&writer->entries[i].ranges);
    free(writer->entries);
    tl_manifest_free(&writer->pieces);
    tl_manifest_free(&writer->manifest);
    free(writer);
}
