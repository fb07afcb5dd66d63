/* Whatever a value is, it decodes to printable JSON, and that decodes to itself. */
#include "format/decode.h"
#include "fuzz.h"

static char *decode(const char *key, tl_text text, size_t indent) {
    tl_metadata metadata[] = {{TL_LITERAL("a"), TL_LITERAL("None")}, {tl_text_of(key), text}};
    tl_value *root = NULL;
    char *json = NULL;
    require(tl_decode_metadata(metadata, 2, &root, NULL) == TL_OK);
    require(tl_value_json(root, indent, &json, NULL) == TL_OK);
    for (size_t i = 0; i < root->count; i++) {
        require_utf8(root->items[i].key);
        require_utf8(root->items[i].text);
        for (size_t k = 0; k < i; k++)
            require(!tl_text_equal(root->items[k].key, root->items[i].key));
    }
    tl_training_metadata_free(root);
    return json;
}

static void require_json(const char *json) {
    size_t size = strlen(json);
    char escaped[8];
    for (size_t at = 0, length = 0; at < size; at += length) {
        length = tl_utf8_decode((tl_text){json + at, size - at}, &(uint32_t){0});
        require(length > 0);
        tl_text_escape((tl_text){json + at, length}, escaped, sizeof escaped);
        require(json[at] == '\n' || strlen(escaped) == length);
    }
    char *copy = padded_copy((const uint8_t *)json, size);
    tl_json reader;
    tl_json_init(&reader, copy, size);
    require((tl_json_skip(&reader) && tl_json_finish(&reader)) || strstr(reader.problem, "large"));
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tl_text text = {(const char *)data, size};
    if (size == 0 || !tl_is_utf8(text))
        return 0;
    char *hoisted = decode("metadata", text, 2);
    require_json(hoisted);
    free(hoisted);

    static const char opening[] = "{\"a\": null, \"k\": ";
    char *once = decode("k", text, 0);
    require_json(once);
    tl_text value = {once + strlen(opening), strlen(once) - strlen(opening) - 1};
    char *twice = strchr("{[", value.data[0]) ? decode("k", value, 0) : NULL;
    require(!twice || strcmp(once, twice) == 0);
    free(twice);
    free(once);
    return 0;
}
