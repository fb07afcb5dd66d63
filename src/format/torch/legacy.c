/* Five pickles in a row: a magic number, a version, facts about the system, the object, and the
 * keys of its storages. The storages follow in that order, each after its count of elements as a
 * 64-bit number. All is little-endian, whatever the system was. */
#include "format/torch/legacy.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/torch/contents.h"

#define MAGIC "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
#define MAGIC_OF_PROTOCOL_1 "L119547037146038801333356L\n"

enum {
    VERSION = 1001,
    COUNT_SIZE = 8,
    LONGEST_OPENING = 2 + 9, /* The protocol, and a frame. */
};

static bool recognises(tl_text head) {
    size_t size = tl_min(head.size, LONGEST_OPENING + strlen(MAGIC));
    return tl_text_starts_with(head, TL_LITERAL(MAGIC_OF_PROTOCOL_1)) ||
           (size > 0 && head.data[0] == '\x80' && memmem(head.data, size, MAGIC, strlen(MAGIC)));
}

static tl_status lay_out(tl_torch_contents *contents, tl_pickle_id keys, uint64_t position,
                         tl_error *error) {
    const tl_pickle *pickle = &contents->pickle;
    for (size_t i = 0; i < tl_pickle_count(pickle, keys); i++) {
        tl_text key = tl_pickle_text(pickle, tl_pickle_child(pickle, keys, i));
        size_t number = tl_names_find(&contents->keys, key);
        if (number == TL_NO_POSITION || contents->storages[number].offset > 0)
            return TL_FAIL(error, TL_ERROR_FORMAT,
                           "the storage \"%s\" is listed twice, or nothing says what it holds",
                           tl_show(key).text);
        tl_located_storage *located = &contents->storages[number];
        located->offset = position + COUNT_SIZE;
        located->size = located->storage.size;
        if (!tl_add(located->offset, located->size, &position) || position > contents->file->size)
            return TL_FAIL(
                error, TL_ERROR_FORMAT,
                "truncated: the storage \"%s\" is cut short; download or save the file again",
                tl_show(key).text);
    }
    return TL_OK;
}

static tl_status check_count(void *context, size_t number, tl_error *error) {
    const tl_torch_contents *contents = context;
    const tl_located_storage *located = &contents->storages[number];
    if (located->offset == 0)
        return TL_OK;
    uint64_t count = 0;
    tl_status status = contents->file->read(contents->file->context, &count, COUNT_SIZE,
                                            located->offset - COUNT_SIZE, error);
    if (status == TL_OK && count != located->size / located->storage.type->size)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "the storage \"%s\" does not have the length that the pickle gives it",
                       tl_show(located->storage.key).text);
    return status;
}

static tl_status read_header(const tl_container_file *file, tl_header **header, tl_error *error) {
    tl_torch_contents contents = {.file = file};
    tl_pickle_id roots[5] = {0};
    uint64_t position = 0;
    uint64_t version = 0;
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < TL_COUNT_OF(roots); i++)
        status = tl_pickle_read(&contents.pickle, file, &position, file->size, &roots[i], error);
    contents.root = roots[3];
    if (status == TL_OK &&
        !(tl_pickle_unsigned(&contents.pickle, roots[1], &version) && version == VERSION))
        status = TL_FAIL(error, TL_ERROR_FORMAT, "this version of PyTorch's format is unknown");
    if (status == TL_OK)
        status = tl_torch_list_storages(&contents, error);
    if (status == TL_OK)
        status = lay_out(&contents, roots[4], position, error);
    if (status == TL_OK)
        status = tl_container_run(file, check_count, &contents, contents.storage_count, error);
    return tl_torch_finish(&contents, status, header, error);
}

const tl_container tl_torch_legacy_container = {recognises, read_header};
