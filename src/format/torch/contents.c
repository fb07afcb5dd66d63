#include "format/torch/contents.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/checksum.h"
#include "format/torch/paths.h"

#define MOST_BYTES (UINT64_C(1) << 44) /* So that sums fit. A model has a tighter limit. */
#define MOST_DIMENSIONS (16 * TL_MIB)  /* Of all shapes and strides together. */

static tl_text key_at(const void *storages, size_t position) {
    return ((const tl_located_storage *)storages)[position].storage.key;
}

tl_status tl_torch_list_storages(tl_torch_contents *contents, tl_error *error) {
    const tl_pickle *pickle = &contents->pickle;
    size_t most = 0;
    for (tl_pickle_id id = 0; id < pickle->count; id++)
        most += tl_pickle_kind_of(pickle, id) == TL_PICKLE_PERSISTENT;
    contents->storages = tl_allocate(most, sizeof *contents->storages);
    if (!contents->storages || !tl_names_init(&contents->keys, most, key_at, contents->storages))
        return tl_fail_memory(error);
    for (tl_pickle_id id = 0; id < pickle->count; id++) {
        tl_torch_storage storage;
        if (!tl_rebuild_storage(pickle, id, &storage))
            continue;
        contents->storages[contents->storage_count] = (tl_located_storage){.storage = storage};
        contents->storage_count +=
            tl_names_add(&contents->keys, contents->storage_count) == contents->storage_count;
    }
    return TL_OK;
}

static tl_status rebuild(const tl_torch_contents *contents, const char *text, tl_found found,
                         tl_torch_tensor *tensor, size_t *storage, tl_error *error) {
    tl_text name = tl_text_at(text, found.name);
    const char *problem = tl_rebuild_tensor(&contents->pickle, found.id, tensor);
    if (!problem && !tensor->refusal && tl_text_equal(name, TL_LITERAL("__metadata__")))
        tensor->refusal = "safetensors reserves this name";
    if (!problem && !tensor->refusal) {
        *storage = tl_names_find(&contents->keys, tensor->storage.key);
        if (tensor->storage.size > contents->storages[*storage].size)
            problem = "its storage is larger than what the file has of it";
        if (contents->is_big_endian && tl_dtype_bits(tensor->dtype) > 8)
            tensor->encoding |= TL_BYTE_SWAPPED;
    }
    return problem
               ? TL_FAIL(error, TL_ERROR_FORMAT, "tensor \"%s\": %s", tl_show(name).text, problem)
               : TL_OK;
}

/* Checks every tensor, and makes room for what the header is to have. */
static tl_status allocate(const tl_torch_contents *contents, const tl_paths *paths,
                          tl_header *header, tl_error *error) {
    size_t count = paths->tensors.count;
    size_t dimensions = 0;
    size_t refusals = contents->has_constants;
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        tl_torch_tensor tensor;
        tl_status status =
            rebuild(contents, header->text, paths->tensors.items[i], &tensor, &(size_t){0}, error);
        if (status != TL_OK)
            return status;
        refusals += tensor.refusal != NULL;
        if (tensor.refusal)
            continue;
        if (!tl_add(bytes, tensor.size, &bytes) || bytes > MOST_BYTES)
            return TL_FAIL(error, TL_ERROR_FORMAT, "tensor \"%s\": " TL_EXPANDS_TOO_FAR,
                           tl_show(tl_text_at(header->text, paths->tensors.items[i].name)).text);
        if ((dimensions += 2 * tensor.rank) > MOST_DIMENSIONS)
            return TL_FAIL(error, TL_ERROR_FORMAT, "the tensors' dimensions are over the limit");
    }
    header->tensors = tl_allocate(count, sizeof *header->tensors);
    header->details = tl_allocate(count, sizeof *header->details);
    header->dimensions = tl_allocate(dimensions, sizeof *header->dimensions);
    header->refusals = tl_allocate(refusals, sizeof *header->refusals);
    header->crcs = tl_allocate(contents->storage_count + 1, sizeof *header->crcs);
    header->metadata =
        paths->values.count > 0 ? tl_allocate(paths->values.count, sizeof(tl_metadata)) : NULL;
    return header->tensors && header->details && header->dimensions && header->refusals &&
                   header->crcs && (header->metadata || paths->values.count == 0)
               ? TL_OK
               : tl_fail_memory(error);
}

static void add_tensors(const tl_torch_contents *contents, const tl_paths *paths,
                        tl_header *header) {
    uint64_t *shape = header->dimensions;
    for (size_t i = 0; i < paths->tensors.count; i++) {
        tl_torch_tensor tensor;
        size_t storage = 0;
        rebuild(contents, header->text, paths->tensors.items[i], &tensor, &storage, NULL);
        tl_text name = tl_text_at(header->text, paths->tensors.items[i].name);
        if (tensor.refusal) {
            header->refusals[header->refusal_count++] = (tl_refusal){name, tensor.refusal};
            continue;
        }
        memcpy(shape, tensor.shape, tensor.rank * sizeof *shape);
        memcpy(shape + tensor.rank, tensor.strides, tensor.rank * sizeof *shape);
        /* Until the tensors are arranged, the shard's number leads to the detail. */
        header->details[header->tensor_count] =
            (tl_tensor_detail){tensor.encoding, &header->crcs[storage + 1]};
        header->tensors[header->tensor_count] = (tl_tensor_info){
            name,        tensor.dtype, (uint32_t)header->tensor_count,
            tensor.rank, shape,        contents->storages[storage].offset + tensor.offset,
            tensor.size};
        header->tensor_count++;
        shape += 2 * tensor.rank;
    }
    if (contents->has_constants)
        header->refusals[header->refusal_count++] = (tl_refusal){
            TL_LITERAL("constants/*"),
            "TorchScript's constants have no names, and a frozen module has all its weights there"};
}

static bool arrange(tl_header *header) {
    tl_tensor_detail *details = tl_allocate(header->tensor_count, sizeof *details);
    bool has_memory = details && tl_header_arrange(header);
    for (size_t i = 0; has_memory && i < header->tensor_count; i++) {
        details[i] = header->details[header->tensors[i].shard];
        header->tensors[i].shard = 0;
    }
    free(header->details);
    header->details = details;
    return has_memory;
}

static tl_status fill(const tl_torch_contents *contents, tl_paths *paths, tl_header *header,
                      tl_error *error) {
    *header = (tl_header){paths->text.data, paths->text.size, .has_strides = true,
                          .is_pytorch = true, .omits_metadata = paths->omits_values};
    paths->text.data = NULL;
    tl_status status = allocate(contents, paths, header, error);
    if (status != TL_OK)
        return status;
    header->crcs[0] = contents->pickle_crc;
    for (size_t i = 0; i < contents->storage_count; i++) {
        const tl_located_storage *storage = &contents->storages[i];
        header->crcs[i + 1] = (tl_crc_range){storage->offset, storage->size, .crc = storage->crc};
    }
    for (const tl_found *value = paths->values.items;
         value && value < paths->values.items + paths->values.count; value++) {
        tl_text key = tl_text_at(header->text, value->name);
        if (!tl_text_equal(key, TL_LITERAL(TL_CHECKSUM_KEY)))
            header->metadata[header->metadata_count++] =
                (tl_metadata){key, tl_text_at(header->text, value->text)};
    }
    add_tensors(contents, paths, header);
    return arrange(header) && tl_list_globals(&contents->pickle, header) ? TL_OK
                                                                         : tl_fail_memory(error);
}

tl_status tl_torch_finish(tl_torch_contents *contents, tl_status status, tl_header **result,
                          tl_error *error) {
    tl_paths paths = {0};
    tl_header *header = NULL;
    if (status == TL_OK)
        status = tl_find_paths(&paths, &contents->pickle, contents->root, contents->file, error);
    if (status == TL_OK) {
        header = tl_allocate(1, sizeof *header);
        status = header ? fill(contents, &paths, header, error) : tl_fail_memory(error);
    }
    if (status == TL_OK)
        *result = header;
    else
        tl_header_free(header);
    tl_paths_free(&paths);
    tl_names_free(&contents->keys);
    free(contents->storages);
    tl_pickle_free(&contents->pickle);
    return status;
}
