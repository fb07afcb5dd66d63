#include "format/torch/plain.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "format/quote.h"

bool tl_is_scalar(const tl_pickle *pickle, tl_pickle_id id) {
    tl_pickle_kind kind = tl_pickle_kind_of(pickle, id);
    return kind < TL_PICKLE_TUPLE && kind != TL_PICKLE_OMITTED && kind != TL_PICKLE_BYTES;
}

/* With the fewest digits that give it back, and a point whatever the locale is. */
static void build_real(tl_builder *text, double real) {
    if (!isfinite(real)) {
        tl_build_string(text, isnan(real) ? "NaN" : real < 0 ? "-Infinity" : "Infinity");
        return;
    }
    char digits[48];
    for (int precision = 15; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, real);
        if (strtod(digits, NULL) == real)
            break;
    }
    size_t whole = strspn(digits, "-0123456789");
    size_t point = strcspn(digits + whole, "0123456789e");
    tl_build(text, (tl_text){digits, whole});
    tl_build_string(text, point > 0 ? "." : digits[whole] ? "" : ".0");
    tl_build_string(text, digits + whole + point);
}

void tl_build_scalar(tl_builder *text, const tl_pickle *pickle, tl_pickle_id id, bool is_quoted) {
    const tl_pickle_value *value = &pickle->values[id];
    if (value->kind == TL_PICKLE_NONE) {
        tl_build_string(text, "null");
    } else if (value->kind == TL_PICKLE_BOOL) {
        tl_build_string(text, value->integer ? "true" : "false");
    } else if (value->kind == TL_PICKLE_INTEGER) {
        tl_build_string(text, value->integer < 0 ? "-" : "");
        tl_build_number(text,
                        value->integer < 0 ? -(uint64_t)value->integer : (uint64_t)value->integer);
    } else if (value->kind == TL_PICKLE_FLOAT) {
        build_real(text, value->real);
    } else if (is_quoted && value->kind != TL_PICKLE_BIG_INTEGER) {
        tl_quote(text, tl_pickle_text(pickle, id));
    } else {
        tl_build(text, tl_pickle_text(pickle, id));
    }
}

/* As str() has it. Bytes in protocol 2, and a member of an enum, are a call whose first argument
 * is their value. */
static bool build_simple_key(tl_builder *text, const tl_pickle *pickle, tl_pickle_id key) {
    tl_pickle_id arguments = tl_pickle_part(pickle, key, TL_OBJECT_ARGUMENTS);
    key = tl_pickle_count(pickle, arguments) > 0 ? tl_pickle_child(pickle, arguments, 0) : key;
    const tl_pickle_value *value = &pickle->values[key];
    if (value->kind == TL_PICKLE_NONE || value->kind == TL_PICKLE_BOOL)
        tl_build_string(text, key == 0 ? "None" : value->integer ? "True" : "False");
    else if (tl_is_scalar(pickle, key) || value->kind == TL_PICKLE_BYTES)
        tl_build_scalar(text, pickle, key, false);
    else
        return false;
    return true;
}

bool tl_build_key(tl_builder *text, const tl_pickle *pickle, tl_pickle_id key, size_t most) {
    if (tl_pickle_kind_of(pickle, key) != TL_PICKLE_TUPLE)
        return build_simple_key(text, pickle, key);
    bool has_spelling = tl_pickle_count(pickle, key) <= TL_MOST_TILE_RANK;
    for (size_t i = 0; has_spelling && text->size <= most && i < tl_pickle_count(pickle, key);
         i++) {
        tl_build_string(text, i > 0 ? "." : "");
        has_spelling = build_simple_key(text, pickle, tl_pickle_child(pickle, key, i));
    }
    return has_spelling;
}
