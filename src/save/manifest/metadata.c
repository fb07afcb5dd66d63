#include "save/manifest/metadata.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/checksum.h"

static tl_status check(const tl_save_options *options, size_t *text_size, tl_error *error) {
    for (size_t i = 0; i < options->metadata_count; i++) {
        const tl_metadata *entry = options->metadata ? &options->metadata[i] : NULL;
        if (!entry || (!entry->key.data && entry->key.size > 0) ||
            (!entry->value.data && entry->value.size > 0))
            return TL_FAIL(error, TL_ERROR_ARGUMENT, "the metadata, a key or a value is NULL");
        if (!tl_is_utf8(entry->key) || !tl_is_utf8(entry->value))
            return TL_FAIL(error, TL_ERROR_ARGUMENT, "cannot save metadata \"%s\": it is not UTF-8",
                           tl_show(entry->key).text);
        *text_size += entry->key.size + entry->value.size;
    }
    return TL_OK;
}

static tl_text copy_text(tl_text text, char **room) {
    tl_text copy = {*room, text.size};
    if (text.size > 0)
        *room = mempcpy(*room, text.data, text.size);
    return copy;
}

static int compare_keys(const void *left, const void *right) {
    return tl_text_compare(((const tl_metadata *)left)->key, ((const tl_metadata *)right)->key);
}

static tl_status sort(tl_metadata *metadata, size_t count, tl_error *error) {
    qsort(metadata, count, sizeof *metadata, compare_keys);
    for (size_t i = 1; i < count; i++) {
        if (tl_text_equal(metadata[i - 1].key, metadata[i].key))
            return TL_FAIL(error, TL_ERROR_ARGUMENT,
                           "cannot save metadata \"%s\": the key is given twice",
                           tl_show(metadata[i].key).text);
    }
    return TL_OK;
}

tl_status tl_metadata_copy(tl_save_options *options, tl_error *error) {
    size_t text_size = 0;
    tl_status status = check(options, &text_size, error);
    if (status != TL_OK || (!options->metadata && !options->checksum))
        return status;
    size_t most = options->metadata_count + 2;
    tl_metadata *copy = tl_allocate(most * sizeof *copy + text_size, 1);
    if (!copy)
        return tl_fail_memory(error);
    char *room = (char *)(copy + most);
    size_t count = 0;
    for (size_t i = 0; options->metadata && i < options->metadata_count; i++) {
        if (tl_is_checksum_key(options->metadata[i].key))
            continue;
        copy[count].key = copy_text(options->metadata[i].key, &room);
        copy[count++].value = copy_text(options->metadata[i].value, &room);
    }
    if (options->checksum && count == 0)
        copy[count++] = TL_FORMAT_METADATA;
    if (options->checksum)
        copy[count++] = (tl_metadata){.key = TL_LITERAL(TL_CHECKSUM_KEY)};
    status = sort(copy, count, error);
    /* A file that had only checksums for metadata becomes the one that it was without them. */
    if (status != TL_OK || (count == 0 && options->metadata_count > 0)) {
        free(copy);
        copy = NULL;
    }
    options->metadata = copy;
    options->metadata_count = count;
    return status;
}
