/* A pickle of dataclasses:
 *
 *   Metadata(state_dict_metadata={name: TensorStorageMetadata(properties, size, chunks), ...},
 *            storage_data={MetadataIndex(fqn, offset): _StorageInfo(relative_path, offset,
 * length)})
 *
 * Each chunk has offsets and sizes, and is what we call a tile. An item that is no tensor has none
 * of those three fields. */
#include "format/torch/dcp.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/safetensors/index.h"
#include "format/torch/paths.h"
#include "format/torch/rebuild.h"

#define BASE_DIMENSIONS (4 * TL_MIB) /* With one more for every two bytes of the file. */

/* An entry of storage_data. Its key is the name, a NUL, and the numbers of the offset. */
typedef struct place {
    tl_text_place key;
    tl_text path;
    uint64_t offset;
    uint64_t size;
    uint32_t file;
    bool is_transformed;
    bool is_used;
} place;

typedef struct reader {
    tl_dcp *dcp;
    tl_pickle pickle;
    place *places;
    size_t place_count;
    tl_builder keys;
    tl_names names; /* Of the keys. */
    size_t dimension_count;
    size_t most_dimensions;
} reader;

bool tl_dcp_recognises(tl_text head) {
    static const char module[] = "checkpoint.metadata";
    return head.size > 0 && head.data[0] == '\x80' &&
           memmem(head.data, tl_min(head.size, 64), module, strlen(module));
}

static tl_status malformed(const char *what, tl_error *error) {
    return TL_FAIL(error, TL_ERROR_FORMAT, "the metadata of this distributed checkpoint %s", what);
}

static tl_pickle_id field(const reader *reader, tl_pickle_id object, const char *name) {
    const tl_pickle *pickle = &reader->pickle;
    return tl_pickle_member(pickle, tl_pickle_part(pickle, object, TL_OBJECT_STATE), name);
}

static bool is_name(const reader *reader, tl_pickle_id id) {
    return tl_pickle_kind_of(&reader->pickle, id) == TL_PICKLE_STRING &&
           tl_pickle_text(&reader->pickle, id).size <= TL_LONGEST_NAME;
}

static tl_text_place add_key(reader *reader, tl_text name, const uint64_t *start, size_t rank) {
    size_t first = reader->keys.size;
    tl_build(&reader->keys, (tl_text){name.data, name.size + 1});
    tl_build(&reader->keys, (tl_text){(const char *)start, rank * sizeof *start});
    return (tl_text_place){(uint32_t)first, (uint32_t)(reader->keys.size - first)};
}

static tl_text key_at(const void *context, size_t position) {
    const reader *reader = context;
    return tl_text_at(reader->keys.data, reader->places[position].key);
}

static tl_text path_at(const void *places, size_t position) {
    return ((const place *)places)[position].path;
}

static tl_status add_place(reader *reader, tl_pickle_id index, tl_pickle_id info, tl_error *error) {
    const tl_pickle *pickle = &reader->pickle;
    tl_pickle_id name = field(reader, index, "fqn");
    tl_pickle_id offset = field(reader, index, "offset");
    tl_pickle_id path = field(reader, info, "relative_path");
    place *added = &reader->places[reader->place_count];
    *added = (place){.path = tl_pickle_text(pickle, path),
                     .is_transformed =
                         tl_pickle_count(pickle, field(reader, info, "transform_descriptors"))};
    uint64_t start[TL_MOST_TILE_RANK];
    size_t rank = 0;
    if (!is_name(reader, name) || !is_name(reader, path) ||
        (offset && !tl_rebuild_size(pickle, offset, start, &rank)) ||
        !tl_pickle_unsigned(pickle, field(reader, info, "offset"), &added->offset) ||
        !tl_pickle_unsigned(pickle, field(reader, info, "length"), &added->size))
        return malformed("does not say where its items are, as PyTorch's own writer does", error);
    added->key = add_key(reader, tl_pickle_text(pickle, name), start, rank);
    if (reader->keys.has_failed)
        return tl_fail_memory(error);
    if (reader->keys.size > reader->most_dimensions * sizeof *start)
        return malformed("has names that are over the limit", error);
    reader->place_count += tl_names_add(&reader->names, reader->place_count) == reader->place_count;
    return TL_OK;
}

static tl_status number_files(reader *reader, tl_names *paths, tl_error *error) {
    tl_dcp *dcp = reader->dcp;
    for (size_t i = 0; i < reader->place_count; i++) {
        tl_text path = reader->places[i].path;
        if (tl_names_add(paths, i) != i)
            continue;
        if (tl_shard_path_problem(path))
            return TL_FAIL(error, TL_ERROR_FORMAT, "the shard path \"%s\" %s", tl_show(path).text,
                           tl_shard_path_problem(path));
        dcp->files[dcp->file_count++] = path.data;
    }
    qsort(dcp->files, dcp->file_count, sizeof *dcp->files, tl_compare_strings);
    for (uint32_t file = 0; file < dcp->file_count; file++)
        reader->places[tl_names_find(paths, tl_text_of(dcp->files[file]))].file = file;
    for (place *each = reader->places; each < reader->places + reader->place_count; each++)
        each->file = reader->places[tl_names_find(paths, each->path)].file;
    return dcp->file_count > 0 ? TL_OK : malformed("names no file", error);
}

static tl_status read_places(reader *reader, tl_pickle_id storage, tl_error *error) {
    const tl_pickle *pickle = &reader->pickle;
    size_t count = tl_pickle_count(pickle, storage) / 2;
    tl_names paths;
    reader->places = tl_allocate(count, sizeof *reader->places);
    reader->dcp->files = tl_allocate(count, sizeof *reader->dcp->files);
    if (!reader->places || !reader->dcp->files ||
        !tl_names_init(&reader->names, count, key_at, reader) ||
        !tl_names_init(&paths, count, path_at, reader->places))
        return tl_fail_memory(error);
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status = add_place(reader, tl_pickle_child(pickle, storage, 2 * i),
                           tl_pickle_child(pickle, storage, 2 * i + 1), error);
    if (status == TL_OK)
        status = number_files(reader, &paths, error);
    tl_names_free(&paths);
    return status;
}

/* Returns NULL if there is no such entry. */
static place *find_place(reader *reader, const tl_dcp_blob *blob, size_t rank) {
    tl_text_place key = add_key(reader, blob->name, blob->start, rank);
    size_t position = reader->keys.has_failed
                          ? TL_NO_POSITION
                          : tl_names_find(&reader->names, tl_text_at(reader->keys.data, key));
    reader->keys.size = key.offset;
    return position == TL_NO_POSITION ? NULL : &reader->places[position];
}

static tl_status add_blob(reader *reader, tl_dcp_blob blob, tl_error *error) {
    place *found = find_place(reader, &blob, blob.rank);
    if (reader->keys.has_failed)
        return tl_fail_memory(error);
    if (!found || found->is_used)
        return TL_FAIL(error, TL_ERROR_FORMAT, "item \"%s\": a part of it is %s",
                       tl_show(blob.name).text, found ? "listed twice" : "in no file");
    if (found->is_transformed)
        return TL_FAIL(
            error, TL_ERROR_FORMAT,
            "item \"%s\": it was compressed by an extension; save the checkpoint without "
            "`_extensions`",
            tl_show(blob.name).text);
    found->is_used = true;
    blob.file = found->file;
    blob.offset = found->offset;
    blob.size = found->size;
    reader->dcp->blobs[reader->dcp->blob_count++] = blob;
    return TL_OK;
}

/* Returns NULL unless it is a size of this rank, or of any if that is SIZE_MAX. */
static uint64_t *take_size(reader *reader, tl_pickle_id id, size_t *rank) {
    uint64_t *numbers = reader->dcp->header->dimensions + reader->dimension_count;
    size_t count = 0;
    if (reader->dimension_count + TL_MOST_TILE_RANK > reader->most_dimensions ||
        !tl_rebuild_size(&reader->pickle, id, numbers, &count) ||
        (*rank != SIZE_MAX && *rank != count))
        return NULL;
    reader->dimension_count += *rank = count;
    return numbers;
}

static bool is_empty(const uint64_t *shape, size_t rank) {
    while (rank > 0 && shape[rank - 1] > 0)
        rank--;
    return rank > 0;
}

/* PyTorch counts pairs of FP4 values. */
static void unpair(const tl_dcp_blob *blob, uint64_t *numbers) {
    if (blob->dtype == TL_DTYPE_F4 && blob->rank > 0)
        numbers[blob->rank - 1] *= 2;
}

/* An empty tensor gets one blob, which is never read. */
static tl_status add_tiles(reader *reader, tl_dcp_blob blob, tl_pickle_id item, tl_error *error) {
    const tl_pickle *pickle = &reader->pickle;
    tl_pickle_id chunks = field(reader, item, "chunks");
    blob.rank = SIZE_MAX;
    uint64_t *whole = take_size(reader, field(reader, item, "size"), &blob.rank);
    if (!whole)
        return malformed("has a size that is malformed or over the limit", error);
    unpair(&blob, whole);
    blob.whole = blob.shape = whole;
    if (is_empty(whole, blob.rank)) {
        reader->dcp->blobs[reader->dcp->blob_count++] = blob;
        return TL_OK;
    }
    size_t before = reader->dcp->blob_count;
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < tl_pickle_count(pickle, chunks); i++) {
        tl_pickle_id chunk = tl_pickle_child(pickle, chunks, i);
        uint64_t *start = take_size(reader, field(reader, chunk, "offsets"), &blob.rank);
        uint64_t *shape = take_size(reader, field(reader, chunk, "sizes"), &blob.rank);
        if (!start || !shape)
            return malformed("has a size that is malformed or over the limit", error);
        blob.start = start;
        blob.shape = shape;
        status = is_empty(shape, blob.rank) ? TL_OK : add_blob(reader, blob, error);
        unpair(&blob, start);
        unpair(&blob, shape);
    }
    if (status == TL_OK && reader->dcp->blob_count == before)
        return TL_FAIL(error, TL_ERROR_FORMAT, "item \"%s\": no rank has saved any of it",
                       tl_show(blob.name).text);
    return status;
}

static tl_status add_item(reader *reader, tl_pickle_id name, tl_pickle_id item, tl_error *error) {
    const tl_pickle *pickle = &reader->pickle;
    if (!is_name(reader, name))
        return malformed("has a name that is no string, or is over the limit", error);
    tl_dcp_blob blob = {.name = tl_pickle_text(pickle, name)};
    tl_pickle_id properties = field(reader, item, "properties");
    if (!properties)
        return add_blob(reader, blob, error);
    /* Their state is a tuple that starts with the dtype. */
    tl_pickle_id state = tl_pickle_part(pickle, properties, TL_OBJECT_STATE);
    tl_pickle_id named = tl_pickle_member(pickle, state, "dtype");
    const tl_known_global *type =
        tl_look_up_global(pickle, named ? named : tl_pickle_child(pickle, state, 0));
    if ((blob.dtype = type->dtype))
        return add_tiles(reader, blob, item, error);
    tl_header *header = reader->dcp->header;
    header->refusals[header->refusal_count++] =
        (tl_refusal){blob.name, type->refusal ? type->refusal : "it has no dtype"};
    return TL_OK;
}

static tl_status read_items(reader *reader, tl_pickle_id root, tl_error *error) {
    const tl_pickle *pickle = &reader->pickle;
    tl_dcp *dcp = reader->dcp;
    tl_pickle_id items = field(reader, root, "state_dict_metadata");
    tl_pickle_id storage = field(reader, root, "storage_data");
    if (tl_pickle_kind_of(pickle, items) != TL_PICKLE_DICT ||
        tl_pickle_kind_of(pickle, storage) != TL_PICKLE_DICT)
        return malformed("does not say where its items are, as PyTorch's own writer does", error);
    tl_status status = read_places(reader, storage, error);
    if (status != TL_OK)
        return status;
    size_t count = tl_pickle_count(pickle, items) / 2;
    dcp->blobs = tl_allocate(reader->place_count + count, sizeof *dcp->blobs);
    dcp->header->refusals = tl_allocate(count, sizeof(tl_refusal));
    /* Only the pages that are used take memory. */
    dcp->header->dimensions = malloc(reader->most_dimensions * sizeof(uint64_t));
    if (!dcp->blobs || !dcp->header->refusals || !dcp->header->dimensions ||
        !tl_list_globals(pickle, dcp->header))
        return tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status = add_item(reader, tl_pickle_child(pickle, items, 2 * i),
                          tl_pickle_child(pickle, items, 2 * i + 1), error);
    return status;
}

tl_status tl_dcp_read(tl_dcp *dcp, const tl_container_file *file, tl_error *error) {
    *dcp = (tl_dcp){.header = tl_allocate_zeroed(1, sizeof(tl_header))};
    if (!dcp->header)
        return tl_fail_memory(error);
    reader reader = {.dcp = dcp};
    tl_pickle_id root = 0;
    tl_status status =
        tl_pickle_read(&reader.pickle, file, &(uint64_t){0}, file->size, &root, error);
    reader.most_dimensions = BASE_DIMENSIONS + reader.pickle.read_bytes / 2;
    if (status == TL_OK)
        status = read_items(&reader, root, error);
    dcp->header->is_pytorch = true;
    dcp->header->text = reader.pickle.texts.data;
    reader.pickle.texts.data = NULL;
    tl_pickle_free(&reader.pickle);
    tl_names_free(&reader.names);
    free(reader.keys.data);
    free(reader.places);
    return status;
}

void tl_dcp_free(tl_dcp *dcp) {
    tl_header_free(dcp->header);
    free(dcp->files);
    free(dcp->blobs);
}
