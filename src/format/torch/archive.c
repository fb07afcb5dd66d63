/* A zip archive with one folder of any name. In that, data.pkl has the object, data/KEY has each
 * storage, and byteorder may say "big". */
#include "format/torch/archive.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/torch/contents.h"
#include "format/torch/zip.h"

#define PICKLE_NAME "data.pkl"

enum {
    LONGEST_FOLDER = 1024
};

typedef struct archive {
    tl_torch_contents contents;
    tl_zip zip;
    tl_text folder; /* With its slash. */
} archive;

/* With zeros after it, the signature is also the length of a header of safetensors. */
static bool recognises(tl_text head) {
    return tl_text_starts_with(head, TL_LITERAL("PK\3\4")) && head.size > 8 &&
           (memcmp(head.data + 4, "\0\0\0", 4) != 0 ||
            (head.data[8] != '{' && !tl_is_space(head.data[8])));
}

static tl_zip_entry *find(const archive *archive, const char *name, tl_text key) {
    char path[LONGEST_FOLDER + 16 + TL_LONGEST_STORAGE_KEY];
    char *end = mempcpy(path, archive->folder.data, archive->folder.size);
    end = mempcpy(stpcpy(end, name), key.data, key.size);
    tl_zip_fold_case(path, (size_t)(end - path));
    size_t position = tl_names_find(&archive->zip.names, (tl_text){path, (size_t)(end - path)});
    return position == TL_NO_POSITION ? NULL : &archive->zip.entries[position];
}

/* PyTorch goes by the folder of the first entry. */
static tl_zip_entry *find_pickle(archive *archive) {
    tl_text first = archive->zip.count > 0 ? archive->zip.entries->name : TL_LITERAL("");
    const char *slash = memchr(first.data, '/', tl_min(first.size, LONGEST_FOLDER));
    archive->folder = (tl_text){first.data, slash ? (size_t)(slash + 1 - first.data) : 0};
    tl_zip_entry *entry = find(archive, PICKLE_NAME, TL_LITERAL(""));
    if (entry)
        return entry;
    archive->folder.size = 0; /* Someone has packed the folder's contents. */
    return find(archive, PICKLE_NAME, TL_LITERAL(""));
}

static tl_status read_pickle(archive *archive, tl_error *error) {
    tl_torch_contents *contents = &archive->contents;
    tl_zip_entry *entry = find_pickle(archive);
    if (!entry)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "this zip archive has no " PICKLE_NAME
                       ", so torch.save did not write it; if it holds a model, unzip it first");
    tl_status status = tl_zip_locate(&archive->zip, contents->file, entry, error);
    if (status != TL_OK)
        return status;
    contents->pickle_crc = (tl_crc_range){entry->offset, entry->size, .crc = entry->crc};
    return tl_pickle_read(&contents->pickle, contents->file, &(uint64_t){entry->offset},
                          entry->offset + entry->size, &contents->root, error);
}

static tl_status read_byte_order(archive *archive, tl_error *error) {
    const tl_container_file *file = archive->contents.file;
    tl_zip_entry *entry = find(archive, "byteorder", TL_LITERAL(""));
    if (!entry)
        return TL_OK;
    char order[8] = "";
    tl_status status = tl_zip_locate(&archive->zip, file, entry, error);
    if (status == TL_OK && entry->size < sizeof order)
        status = file->read(file->context, order, entry->size, entry->offset, error);
    archive->contents.is_big_endian = strcmp(order, "big") == 0;
    if (status == TL_OK && !archive->contents.is_big_endian && strcmp(order, "little") != 0)
        return TL_FAIL(error, TL_ERROR_FORMAT, "its byte order is neither little nor big");
    return status;
}

static tl_status locate_storage(void *context, size_t number, tl_error *error) {
    archive *archive = context;
    tl_located_storage *located = &archive->contents.storages[number];
    tl_zip_entry *entry = find(archive, "data/", located->storage.key);
    if (located->storage.size == 0)
        return TL_OK;
    if (!entry)
        return TL_FAIL(error, TL_ERROR_FORMAT, "the zip archive lacks the storage \"%s\"",
                       tl_show(located->storage.key).text);
    tl_status status = tl_zip_locate(&archive->zip, archive->contents.file, entry, error);
    *located = (tl_located_storage){located->storage, entry->offset, entry->size, entry->crc};
    return status;
}

/* Entries that share bytes would let a small file take any time to verify. */
static tl_status check_sizes(const tl_torch_contents *contents, tl_error *error) {
    uint64_t sum = 0;
    for (size_t i = 0; i < contents->storage_count && sum <= contents->file->size; i++)
        sum += contents->storages[i].size;
    return sum <= contents->file->size
               ? TL_OK
               : TL_FAIL(error, TL_ERROR_FORMAT, "the zip archive is damaged: its entries overlap");
}

static tl_status read_header(const tl_container_file *file, tl_header **header, tl_error *error) {
    archive archive = {.contents.file = file};
    tl_status status = tl_zip_read(&archive.zip, file, error);
    if (status == TL_OK)
        status = read_pickle(&archive, error);
    if (status == TL_OK)
        status = read_byte_order(&archive, error);
    if (status == TL_OK)
        status = tl_torch_list_storages(&archive.contents, error);
    if (status == TL_OK) {
        archive.contents.has_constants = find(&archive, "constants/0", TL_LITERAL(""));
        status =
            tl_container_run(file, locate_storage, &archive, archive.contents.storage_count, error);
    }
    if (status == TL_OK)
        status = check_sizes(&archive.contents, error);
    tl_zip_free(&archive.zip);
    return tl_torch_finish(&archive.contents, status, header, error);
}

const tl_container tl_torch_archive_container = {recognises, read_header};
