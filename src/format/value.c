/* Looking into a decoded value, and writing it as JSON. */
#include <tensorlift/training.h>

#include "base/error.h"
#include "format/quote.h"

const tl_value *tl_value_find(const tl_value *object, const char *key) {
    tl_text wanted = tl_text_of(key);
    for (size_t i = 0; object && object->kind == TL_VALUE_OBJECT && i < object->count; i++) {
        if (tl_text_equal(object->items[i].key, wanted))
            return &object->items[i];
    }
    return NULL;
}

static void break_line(tl_builder *builder, size_t indent, size_t depth) {
    if (indent > 0) {
        tl_build(builder, TL_LITERAL("\n"));
        tl_build_spaces(builder, indent * depth);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): decoding bounds the depth. */
static void build_value(tl_builder *builder, const tl_value *value, size_t indent, size_t depth) {
    bool is_object = value->kind == TL_VALUE_OBJECT;
    if (!is_object && value->kind != TL_VALUE_ARRAY) {
        (value->kind == TL_VALUE_STRING ? tl_quote_printable : tl_build)(builder, value->text);
        return;
    }
    tl_build_string(builder, is_object ? "{" : "[");
    for (size_t i = 0; i < value->count; i++) {
        if (i > 0)
            tl_build(builder, (tl_text){", ", indent > 0 ? 1 : 2});
        break_line(builder, indent, depth + 1);
        if (is_object) {
            tl_quote_printable(builder, value->items[i].key);
            tl_build(builder, TL_LITERAL(": "));
        }
        build_value(builder, &value->items[i], indent, depth + 1);
    }
    if (value->count > 0)
        break_line(builder, indent, depth);
    tl_build_string(builder, is_object ? "}" : "]");
}

tl_status tl_value_json(const tl_value *value, size_t indent, char **json, tl_error *error) {
    if (json)
        *json = NULL;
    if (!value || !json || indent > 16)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_value_json needs a value, an indent of 16 at most, and an output");
    tl_builder builder = {0};
    build_value(&builder, value, indent, 0);
    *json = tl_build_finish(&builder);
    return *json ? TL_OK : tl_fail_memory(error);
}
