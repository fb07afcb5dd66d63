/* An archive ends with a record that says where its central directory is. That lists the entries,
 * each of which starts with a local header of its own length. ZIP64 gives a number that is too
 * large for its field as all ones, and has the real one elsewhere. */
#include "format/torch/zip.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"

#define MOST_DIRECTORY_BYTES (128 * TL_MIB)

enum {
    END_SIZE = 22,
    LOCATOR_SIZE = 20,
    END64_SIZE = 56,
    RECORD_SIZE = 46,
    LOCAL_SIZE = 30,
    ZIP64_FIELD = 1,
    USUAL_TAIL = 2048,
    LONGEST_TAIL = LOCATOR_SIZE + END_SIZE + UINT16_MAX, /* With a comment. */
};

typedef struct tail {
    char *bytes;
    uint64_t offset;
    size_t size;
} tail;

static uint64_t field(const char *record, size_t offset, size_t size) {
    uint64_t number = 0;
    memcpy(&number, record + offset, size);
    return number;
}

static tl_status damaged(const char *what, tl_error *error) {
    return TL_FAIL(error, TL_ERROR_FORMAT, "the zip archive is damaged: %s", what);
}

/* `*end` stays NULL if the end record is not among so many last bytes. */
static tl_status read_tail(tail *tail, const tl_container_file *file, size_t size, const char **end,
                           tl_error *error) {
    free(tail->bytes);
    tail->size = tl_min(size, file->size);
    tail->offset = file->size - tail->size;
    if (!(tail->bytes = tl_allocate(tail->size, 1)))
        return tl_fail_memory(error);
    tl_status status = file->read(file->context, tail->bytes, tail->size, tail->offset, error);
    size_t least = tail->offset > 0 ? LOCATOR_SIZE : 0;
    for (size_t at = tail->size; status == TL_OK && !*end && at >= least + END_SIZE; at--) {
        if (memcmp(tail->bytes + at - END_SIZE, "PK\5\6", 4) == 0)
            *end = tail->bytes + at - END_SIZE;
    }
    return status;
}

static tl_status read_range(const tail *tail, const tl_container_file *file, char *bytes,
                            uint64_t size, uint64_t offset, tl_error *error) {
    if (offset > file->size || size > file->size - offset)
        return damaged("its directory lies outside the file", error);
    if (offset < tail->offset)
        return file->read(file->context, bytes, size, offset, error);
    memcpy(bytes, tail->bytes + (offset - tail->offset), size);
    return TL_OK;
}

static tl_status read_directory(tl_zip *zip, const tl_container_file *file, tail *tail,
                                uint64_t *size, tl_error *error) {
    const char *end = NULL;
    tl_status status = read_tail(tail, file, USUAL_TAIL, &end, error);
    if (status == TL_OK && !end)
        status = read_tail(tail, file, LONGEST_TAIL, &end, error);
    if (status != TL_OK)
        return status;
    if (!end)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "truncated: the zip archive has no end; download or save it again");
    *size = field(end, 12, 4);
    zip->directory_offset = field(end, 16, 4);
    uint64_t directory_end = tail->offset + (uint64_t)(end - tail->bytes);
    if (end - tail->bytes >= LOCATOR_SIZE && memcmp(end - LOCATOR_SIZE, "PK\6\7", 4) == 0) {
        char end64[END64_SIZE];
        directory_end -= LOCATOR_SIZE + END64_SIZE;
        status = read_range(tail, file, end64, END64_SIZE, directory_end, error);
        if (status != TL_OK)
            return status;
        if (memcmp(end64, "PK\6\6", 4) != 0)
            return damaged("its ZIP64 end record is missing", error);
        *size = field(end64, 40, 8);
        zip->directory_offset = field(end64, 48, 8);
    }
    if (zip->directory_offset + *size != directory_end)
        return damaged("its directory is not at its end; for a .distcp file, name its folder",
                       error);
    if (*size > MOST_DIRECTORY_BYTES)
        return TL_FAIL(error, TL_ERROR_FORMAT, "the zip's directory is over the limit of 128 MiB");
    if (!(zip->directory = tl_allocate(*size, 1)))
        return tl_fail_memory(error);
    return read_range(tail, file, zip->directory, *size, zip->directory_offset, error);
}

/* The ZIP64 field has those of the three numbers that are all ones, in this order. */
static bool widen(tl_text extra, uint64_t numbers[3]) {
    size_t length = 0;
    for (; extra.size >= 4; extra = (tl_text){extra.data + 4 + length, extra.size - 4 - length}) {
        length = tl_min(field(extra.data, 2, 2), extra.size - 4);
        if (field(extra.data, 0, 2) != ZIP64_FIELD)
            continue;
        for (size_t i = 0, at = 0; i < 3; i++) {
            if (numbers[i] != UINT32_MAX)
                continue;
            if ((at += 8) > length)
                return false;
            numbers[i] = field(extra.data + 4, at - 8, 8);
        }
        break;
    }
    return true;
}

/* Takes one record from the start of `rest`. */
static bool take_entry(tl_text *rest, tl_zip_entry *entry) {
    const char *record = rest->data;
    if (rest->size < RECORD_SIZE || memcmp(record, "PK\1\2", 4) != 0)
        return false;
    tl_text name = {record + RECORD_SIZE, field(record, 28, 2)};
    size_t extra_size = field(record, 30, 2);
    size_t size = RECORD_SIZE + name.size + extra_size + field(record, 32, 2);
    uint64_t numbers[] = {field(record, 24, 4), field(record, 20, 4), field(record, 42, 4)};
    if (size > rest->size || !widen((tl_text){name.data + name.size, extra_size}, numbers))
        return false;
    bool is_encrypted = field(record, 8, 2) & 1;
    bool is_compressed = field(record, 10, 2) != 0 || numbers[0] != numbers[1];
    *entry = (tl_zip_entry){name, .header_offset = numbers[2], .size = numbers[0],
                            .crc = (uint32_t)field(record, 16, 4),
                            .is_stored = !is_encrypted && (!is_compressed || numbers[0] == 0)};
    *rest = (tl_text){record + size, rest->size - size};
    return true;
}

static tl_text name_at(const void *entries, size_t position) {
    return ((const tl_zip_entry *)entries)[position].name;
}

tl_status tl_zip_read(tl_zip *zip, const tl_container_file *file, tl_error *error) {
    *zip = (tl_zip){0};
    tail tail = {0};
    uint64_t size = 0;
    tl_status status = read_directory(zip, file, &tail, &size, error);
    free(tail.bytes);
    if (status != TL_OK)
        return status;
    size_t most = size / RECORD_SIZE + 1;
    zip->entries = tl_allocate(most, sizeof *zip->entries);
    if (!zip->entries || !tl_names_init(&zip->names, most, name_at, zip->entries))
        return tl_fail_memory(error);
    for (tl_text rest = {zip->directory, size}; rest.size > 0; zip->count++) {
        if (!take_entry(&rest, &zip->entries[zip->count]))
            return damaged("a record of its directory is malformed", error);
        tl_zip_fold_case((char *)zip->entries[zip->count].name.data,
                         zip->entries[zip->count].name.size);
        /* Another reader might take the other one. */
        if (tl_names_add(&zip->names, zip->count) != zip->count)
            return TL_FAIL(error, TL_ERROR_FORMAT, "the zip archive has two entries named \"%s\"",
                           tl_show(zip->entries[zip->count].name).text);
    }
    return TL_OK;
}

void tl_zip_fold_case(char *name, size_t size) {
    for (char *at = name; at < name + size; at++)
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
}

void tl_zip_free(tl_zip *zip) {
    tl_names_free(&zip->names);
    free(zip->entries);
    free(zip->directory);
}

tl_status tl_zip_locate(const tl_zip *zip, const tl_container_file *file, tl_zip_entry *entry,
                        tl_error *error) {
    if (!entry->is_stored)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "the entry \"%s\" is compressed or encrypted, which PyTorch never does; to "
                       "mend the file, unzip it and pack its folder again with `zip -0 -r`",
                       tl_show(entry->name).text);
    char local[LOCAL_SIZE];
    uint64_t end = zip->directory_offset;
    if (entry->header_offset > end || end - entry->header_offset < LOCAL_SIZE)
        return damaged("an entry lies outside it", error);
    tl_status status = file->read(file->context, local, LOCAL_SIZE, entry->header_offset, error);
    if (status != TL_OK)
        return status;
    if (memcmp(local, "PK\3\4", 4) != 0)
        return damaged("an entry is not where the directory puts it", error);
    entry->offset = entry->header_offset + LOCAL_SIZE + field(local, 26, 2) + field(local, 28, 2);
    return entry->offset > end || entry->size > end - entry->offset
               ? damaged("an entry lies outside it", error)
               : TL_OK;
}
