#include "format/safetensors/metadata_only.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"

/* The reader rewrites strings where they lie, so other values are taken from a second copy. */
static bool read_value(tl_json *json, char *original, tl_text *value) {
    tl_json_kind kind = tl_json_peek(json);
    if (kind == TL_JSON_STRING)
        return tl_json_string(json, value);
    char *start = original + (json->next - json->start);
    if (kind == TL_JSON_OBJECT || kind == TL_JSON_ARRAY)
        tl_json_skip(json);
    else
        tl_json_python_literal(json, value);
    *value = (tl_text){start, (size_t)(original + (json->next - json->start) - start)};
    start[value->size] = '\0';
    return !json->problem;
}

tl_status tl_header_read_metadata(tl_header *header, tl_error *error) {
    size_t size = header->text_size;
    char *twice = tl_allocate(2, size + TL_JSON_PADDING);
    if (!twice)
        return tl_fail_memory(error);
    memcpy(twice, header->text, size);
    char *original = memcpy(twice + size + TL_JSON_PADDING, header->text, size);
    free(header->text);
    header->text = twice;

    tl_json json;
    tl_json_init(&json, header->text, size);
    tl_json_enter_object(&json);
    tl_metadata entry;
    bool found = false;
    while (!found && tl_json_next_member(&json, &entry.key))
        found = tl_text_equal(entry.key, TL_LITERAL("__metadata__")) || !tl_json_skip(&json);
    if (!found || !tl_json_enter_object(&json))
        return TL_FAIL(error, TL_ERROR_FORMAT, "the header has no metadata");
    for (size_t capacity = 0;
         tl_json_next_member(&json, &entry.key) && read_value(&json, original, &entry.value);) {
        tl_metadata *room = header->metadata_count < capacity
                                ? header->metadata
                                : tl_grow(header->metadata, &capacity, sizeof entry);
        if (!room)
            return tl_fail_memory(error);
        header->metadata = room;
        room[header->metadata_count++] = entry;
    }
    if (json.problem)
        return TL_FAIL(error, TL_ERROR_FORMAT, "invalid metadata: %s", json.problem);
    return tl_header_arrange(header) ? TL_OK : tl_fail_memory(error);
}
