#include "model/shard.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"
#include "format/safetensors/frame.h"
#include "format/safetensors/parse.h"
#include "os/system.h"

tl_status tl_file_head_read(tl_file_head *head, const char *path, tl_error *error) {
    head->object = NULL;
    tl_status status = tl_file_open(&head->file, path, 0, NULL, error);
    if (status != TL_OK)
        return status;
    /* Readahead would run on into the tensors. */
    tl_sys_fadvise(head->file.descriptor, 0, 0, POSIX_FADV_RANDOM);
    head->size = tl_min(head->file.identity.size, sizeof head->bytes);
    status = tl_file_read(&head->file, head->bytes, head->size, 0, error);
    if (status != TL_OK)
        tl_file_close(&head->file);
    return status;
}

static tl_file closed_file(const tl_object *object) {
    return (tl_file){.path = object->path, .descriptor = -1, .identity.size = object->size};
}

tl_status tl_file_head_fetch(tl_file_head *head, tl_endpoint *endpoint, const char *path,
                             tl_cancel_check cancel_check, tl_error *error) {
    struct iovec start = {head->bytes, sizeof head->bytes};
    tl_status status = tl_object_open(endpoint, path, start, cancel_check, &head->object, error);
    if (status != TL_OK)
        return status;
    head->file = closed_file(head->object);
    head->cancel_check = cancel_check;
    head->size = tl_min(head->object->size, sizeof head->bytes);
    return TL_OK;
}

tl_status tl_file_head_read_text(const tl_file_head *head, size_t offset, size_t size, char **text,
                                 tl_error *error) {
    char *bytes = tl_allocate(size + TL_JSON_PADDING, 1);
    if (!bytes)
        return tl_fail_system(error, ENOMEM, head->file.path, "read");
    size_t known = tl_min(size, head->size - offset);
    memcpy(bytes, head->bytes + offset, known);
    tl_status status = head->object ? tl_object_read(head->object, bytes + known, size - known,
                                                     offset + known, head->cancel_check, error)
                                    : tl_file_read(&head->file, bytes + known, size - known,
                                                   offset + known, error);
    if (status == TL_OK)
        *text = bytes;
    else
        free(bytes);
    return status;
}

tl_status tl_file_head_read_index(const tl_file_head *head, tl_index *index, char **text,
                                  tl_error *error) {
    *index = (tl_index){0};
    *text = NULL;
    uint64_t size = head->file.identity.size;
    if (size > TL_MAX_INDEX_SIZE)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "%s: an index of %" PRIu64 " bytes is over the limit of 256 MiB",
                       tl_show_string(head->file.path).text, size);
    tl_status status = tl_file_head_read_text(head, 0, size, text, error);
    if (status != TL_OK)
        return status;
    status = tl_index_parse(*text, size, index, error);
    if (status != TL_OK)
        tl_error_prefix_path(error, head->file.path);
    return status;
}

static tl_status read_header(tl_shard *shard, const tl_file_head *head, tl_shard_options options,
                             tl_error *error) {
    uint64_t file_size = head->file.identity.size;
    size_t size = 0;
    char *text = NULL;
    tl_status status = tl_frame_read((tl_text){head->bytes, head->size}, file_size, &size, error);
    if (status == TL_OK) {
        status = tl_file_head_read_text(head, TL_PREFIX_SIZE, size, &text, error);
        if (status != TL_OK)
            return status;
        status = options.metadata_only ? tl_header_of_metadata(text, size, &shard->header, error)
                                       : tl_header_adopt(text, size, file_size, options.lenient,
                                                         &shard->header, error);
        if (options.metadata_only)
            free(text);
    }
    if (status != TL_OK)
        tl_error_prefix_path(error, shard->path);
    return status;
}

void tl_shard_identify(tl_shard *shard, tl_file_head *head, bool holds_file) {
    shard->identity = head->file.identity;
    shard->object = head->object;
    shard->mount = shard->object ? &tl_remote_mount : tl_mount_of(head->file.descriptor);
    shard->info.size = shard->identity.size;
    shard->info.on_network = shard->mount->kind == TL_MOUNT_NETWORK;
    if (holds_file && !shard->object && (uint64_t)head->file.descriptor < tl_sys_most_files() / 2) {
        shard->held = head->file;
        shard->held.path = shard->path;
        head->file.is_borrowed = true;
    }
}

tl_status tl_shard_read(tl_shard *shard, uint32_t number, tl_file_head *head,
                        tl_shard_options options, tl_error *error) {
    tl_status status = read_header(shard, head, options, error);
    if (status != TL_OK)
        return status;
    tl_shard_identify(shard, head, options.hold_files);
    shard->info.header = shard->header;
    for (size_t i = 0; number > 0 && i < shard->header->tensor_count; i++)
        shard->header->tensors[i].shard = number;
    return TL_OK;
}

tl_status tl_shard_open(const tl_shard *shard, tl_file *file, tl_error *error) {
    if (!shard->held.path && !shard->object)
        return tl_file_open(file, shard->path, 0, &shard->identity, error);
    *file = shard->object ? closed_file(shard->object) : shard->held;
    file->is_borrowed = true;
    return TL_OK;
}

tl_status tl_shard_read_at(const tl_shard *shard, void *bytes, size_t size, uint64_t offset,
                           tl_canceller *canceller, tl_error *error) {
    if (shard->object)
        return tl_object_read(shard->object, bytes, size, offset,
                              (tl_cancel_check){canceller ? tl_should_continue : NULL, canceller},
                              error);
    tl_file file;
    tl_status status = tl_shard_open(shard, &file, error);
    if (status == TL_OK)
        status = tl_file_read(&file, bytes, size, offset, error);
    if (status == TL_OK)
        status = tl_file_check(&file, error);
    tl_file_close(&file);
    return status;
}

tl_status tl_shard_map(const tl_shard *shard, uint64_t offset, size_t size, bool is_sparse,
                       tl_buffer **buffer, tl_error *error) {
    if (shard->object)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "%s: a URL cannot be mapped; use the auto engine",
                       tl_show_string(shard->path).text);
    tl_file file;
    tl_status status = tl_shard_open(shard, &file, error);
    if (status == TL_OK)
        status = tl_buffer_map(&file, offset, size, is_sparse, buffer, error);
    tl_file_close(&file);
    return status;
}

void tl_shard_free(tl_shard *shard) {
    free(shard->checksums);
    tl_header_free(shard->header);
    free(shard->path);
}
