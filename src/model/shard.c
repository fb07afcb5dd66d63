#include "model/shard.h"

#include <stdatomic.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/safetensors/container.h"
#include "format/torch/archive.h"
#include "format/torch/legacy.h"
#include "os/thread_group.h"

enum {
    READS_PER_THREAD = 16,
    MOST_THREADS = 16,
};

/* The first that recognises a file reads it. */
static const tl_container *const containers[] = {
    &tl_torch_archive_container, &tl_torch_legacy_container, &tl_safetensors_container};

typedef struct header_reader {
    const tl_file_head *head;
    atomic_bool has_failed; /* Then the error is the source's, and has the path already. */
} header_reader;

static tl_status read_for_container(void *context, void *bytes, size_t size, uint64_t offset,
                                    tl_error *error) {
    header_reader *reader = context;
    tl_status status = tl_file_head_read(reader->head, bytes, size, offset, error);
    if (status != TL_OK)
        reader->has_failed = true;
    return status;
}

static tl_status run_for_container(void *context, tl_container_task task, void *argument,
                                   size_t count, tl_error *error) {
    const tl_source *source = ((header_reader *)context)->head->source;
    size_t threads = source->connections ? tl_min(source->connections, count / 2)
                                         : tl_min(count / READS_PER_THREAD, MOST_THREADS);
    return tl_run_tasks(&(tl_tasks){task, argument, count, .threads = threads}, error);
}

static tl_container_file file_of(header_reader *reader, uint64_t size) {
    const tl_file_head *head = reader->head;
    return (tl_container_file){
        {head->bytes, head->size}, size, read_for_container, reader, .run = run_for_container};
}

static tl_status name_source(const header_reader *reader, tl_status status, tl_error *error) {
    if (status != TL_OK && !reader->has_failed)
        tl_error_prefix_path(error, reader->head->source->path);
    return status;
}

static const tl_container *container_for(tl_text head) {
    size_t kind = 0;
    while (kind + 1 < TL_COUNT_OF(containers) && !containers[kind]->recognises(head))
        kind++;
    return containers[kind];
}

static tl_status make_empty_header(tl_header **header, tl_error *error) {
    *header = tl_allocate_zeroed(1, sizeof **header);
    return *header && tl_header_arrange(*header) ? TL_OK : tl_fail_memory(error);
}

void tl_shard_adopt(tl_shard *shard, tl_source *source) {
    shard->source = source;
    shard->info.size = source->size;
    shard->info.on_network = source->on_network;
}

tl_status tl_shard_read(tl_shard *shard, uint32_t number, const tl_file_head *head,
                        tl_shard_options options, tl_error *error) {
    tl_shard_adopt(shard, head->source);
    header_reader reader = {head, false};
    tl_container_file file = file_of(&reader, head->source->size);
    file.lenient = options.lenient;
    file.metadata_only = options.metadata_only;
    file.key = options.key;
    const tl_container *container =
        options.safetensors_only ? &tl_safetensors_container : container_for(file.head);
    tl_status status = options.has_blobs ? make_empty_header(&shard->header, error)
                                         : container->read_header(&file, &shard->header, error);
    tl_source_close(shard->source, options.hold_files);
    shard->info.header = shard->header;
    for (size_t i = 0; status == TL_OK && number > 0 && i < shard->header->tensor_count; i++)
        shard->header->tensors[i].shard = number;
    return name_source(&reader, status, error);
}

tl_status tl_shard_read_blob(const tl_shard *shard, uint64_t offset, uint64_t size, tl_text prefix,
                             tl_cancel_check cancel_check, tl_header **header, tl_error *error) {
    tl_file_head head = {shard->source, cancel_check,
                         .size = tl_min(shard->info.size - offset, sizeof head.bytes),
                         .base = offset};
    tl_status status =
        tl_source_read(shard->source, head.bytes, head.size, offset, cancel_check, error);
    if (status != TL_OK)
        return status;
    header_reader reader = {&head, false};
    tl_container_file file = file_of(&reader, size);
    file.head.size = tl_min(file.head.size, size);
    const tl_container *container = container_for(file.head);
    if (container == &tl_safetensors_container)
        file = file_of(&reader, shard->info.size - offset);
    file.prefix = prefix;
    return name_source(&reader, container->read_header(&file, header, error), error);
}

tl_status tl_shard_read_dcp(const tl_file_head *head, tl_dcp *dcp, tl_error *error) {
    header_reader reader = {head, false};
    tl_container_file file = file_of(&reader, head->source->size);
    return name_source(&reader, tl_dcp_read(dcp, &file, error), error);
}

void tl_shard_free(tl_shard *shard) {
    free(shard->checksums);
    tl_header_free(shard->header);
    tl_source_free(shard->source);
    free(shard->path);
}
