#include "model/shard.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/safetensors/container.h"

/* The first that recognises a file reads it. */
static const tl_container *const containers[] = {&tl_safetensors_container};

typedef struct header_reader {
    const tl_file_head *head;
    bool has_failed; /* Then the error is the source's, and has the path already. */
} header_reader;

static tl_status read_for_container(void *context, void *bytes, size_t size, uint64_t offset,
                                    tl_error *error) {
    header_reader *reader = context;
    tl_status status = tl_file_head_read(reader->head, bytes, size, offset, error);
    reader->has_failed = status != TL_OK;
    return status;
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
    tl_container_file file = {{head->bytes, head->size}, head->source->size,
                              read_for_container,        &reader,
                              options.lenient,           options.metadata_only};
    size_t kind = 0;
    while (kind + 1 < TL_COUNT_OF(containers) && !containers[kind]->recognises(file.head))
        kind++;
    tl_status status = containers[kind]->read_header(&file, &shard->header, error);
    tl_source_close(shard->source, options.hold_files);
    if (status != TL_OK && !reader.has_failed)
        tl_error_prefix_path(error, shard->path);
    shard->info.header = shard->header;
    for (size_t i = 0; status == TL_OK && number > 0 && i < shard->header->tensor_count; i++)
        shard->header->tensors[i].shard = number;
    return status;
}

void tl_shard_free(tl_shard *shard) {
    free(shard->checksums);
    tl_header_free(shard->header);
    tl_source_free(shard->source);
    free(shard->path);
}
