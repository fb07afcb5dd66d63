#include "format/payload_hash.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/sha256.h"
#include "format/json.h"

static const char *hash_key(tl_text key) {
    static const char *const keys[] = {"sshs_model_hash", "modelspec.hash_sha256"};
    for (size_t i = 0; i < TL_COUNT_OF(keys); i++) {
        if (tl_text_equal(key, tl_text_of(keys[i])))
            return keys[i];
    }
    return NULL;
}

static const char *digits_in(tl_text value) {
    if (tl_text_starts_with(value, TL_LITERAL("0x")) ||
        tl_text_starts_with(value, TL_LITERAL("0X")))
        value = (tl_text){value.data + 2, value.size - 2};
    for (size_t i = 0; i < value.size; i++) {
        if (value.data[i] == '\0' || !strchr("0123456789abcdefABCDEF", value.data[i]))
            return NULL;
    }
    return value.size == TL_SHA256_DIGITS ? value.data : NULL;
}

bool tl_is_opaque_hash(const tl_metadata *entry) {
    return tl_text_equal(entry->key, TL_LITERAL("sshs_legacy_hash")) ||
           (hash_key(entry->key) && !digits_in(entry->value));
}

static void add(tl_payload_hashes *claims, tl_text key, tl_text value) {
    tl_payload_hash claim = {hash_key(key), NULL};
    if (claim.key && (claim.digits = digits_in(value)) &&
        claims->count < TL_COUNT_OF(claims->items))
        claims->items[claims->count++] = claim;
}

/* The reader leaves each string where it starts, so its place in the copy is that in the text. */
static tl_status add_nested(tl_payload_hashes *claims, tl_text text, tl_error *error) {
    char *copy = tl_allocate(text.size + TL_JSON_PADDING, 1);
    if (!copy)
        return tl_fail_memory(error);
    tl_json json;
    tl_json_init(&json, memcpy(copy, text.data, text.size), text.size);
    tl_json_enter_object(&json);
    for (tl_text key, value; tl_json_next_member(&json, &key);) {
        tl_json_kind kind = tl_json_peek(&json);
        if (kind == TL_JSON_OBJECT || kind == TL_JSON_ARRAY)
            tl_json_skip(&json);
        else if (kind != TL_JSON_STRING)
            tl_json_python_literal(&json, &value);
        else if (tl_json_string(&json, &value))
            add(claims, key, (tl_text){text.data + (value.data - copy), value.size});
    }
    free(copy);
    return TL_OK;
}

tl_status tl_find_payload_hashes(const tl_metadata *entries, size_t count,
                                 tl_payload_hashes *claims, tl_error *error) {
    tl_text nested = {0};
    claims->count = 0;
    for (size_t i = 0; i < count; i++) {
        add(claims, entries[i].key, entries[i].value);
        if (tl_text_equal(entries[i].key, TL_LITERAL("metadata")))
            nested = entries[i].value;
    }
    return nested.size > 0 ? add_nested(claims, nested, error) : TL_OK;
}
