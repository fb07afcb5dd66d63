/* A state's structure, for people. docs/state.md has the format. */
#include <tensorlift/state.h>

#include <tensorlift/load.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"
#include "format/quote.h"

enum {
    SHOWN_MEMBERS = 16,
    SHOWN_ELEMENTS = 4,
    SHOWN_BYTES = 72,
};

typedef struct outliner {
    tl_json json;
    tl_builder lines;
    bool is_whole;
} outliner;

static void show_text(outliner *outliner, tl_text text, bool is_quoted) {
    tl_text start = {text.data, outliner->is_whole ? text.size : tl_min(text.size, SHOWN_BYTES)};
    while (start.size < text.size && tl_is_continuation(text.data[start.size]))
        start.size--;
    if (is_quoted)
        tl_quote_printable(&outliner->lines, start);
    else
        tl_build_string(&outliner->lines, tl_show(start).text);
    tl_build_string(&outliner->lines, start.size < text.size ? "..." : "");
}

static void start_line(outliner *outliner, size_t depth) {
    tl_build_string(&outliner->lines, "\n");
    tl_build_spaces(&outliner->lines, 2 * depth);
}

static void show_omitted(outliner *outliner, size_t count) {
    tl_build_string(&outliner->lines, "and ");
    tl_build_number(&outliner->lines, count);
    tl_build_string(&outliner->lines, " more");
}

/* NOLINTBEGIN(misc-no-recursion): the reader limits the depth. */

static void show_value(outliner *outliner, size_t depth);

static void show_pair(outliner *outliner, size_t depth) {
    tl_json *json = &outliner->json;
    tl_json_enter_array(json);
    for (size_t i = 0; tl_json_next_element(json); i++) {
        tl_build_string(&outliner->lines, i > 0 ? ": " : "");
        show_value(outliner, depth);
    }
}

/* Pairs and whatever has a type get a line each, and other elements share one. */
static void show_elements(outliner *outliner, size_t depth, bool are_pairs) {
    tl_json *json = &outliner->json;
    size_t count = 0;
    bool has_lines = are_pairs;
    tl_json_enter_array(json);
    for (; tl_json_next_element(json); count++) {
        if (count >= SHOWN_ELEMENTS && !outliner->is_whole) {
            tl_json_skip(json);
            continue;
        }
        has_lines |= tl_json_peek(json) == TL_JSON_OBJECT || tl_json_peek(json) == TL_JSON_ARRAY;
        if (has_lines)
            start_line(outliner, depth + 1);
        else
            tl_build_string(&outliner->lines, count > 0 ? ", " : " ");
        (are_pairs ? show_pair : show_value)(outliner, depth + 1);
    }
    if (count <= SHOWN_ELEMENTS || outliner->is_whole)
        return;
    if (has_lines)
        start_line(outliner, depth + 1);
    else
        tl_build_string(&outliner->lines, " ");
    show_omitted(outliner, count - SHOWN_ELEMENTS);
}

static void show_members(outliner *outliner, size_t depth) {
    tl_json *json = &outliner->json;
    size_t count = 0;
    tl_text key;
    size_t most = outliner->is_whole || depth == 1 ? SIZE_MAX : SHOWN_MEMBERS;
    tl_json_enter_object(json);
    for (; tl_json_next_member(json, &key); count++) {
        if (count >= most) {
            tl_json_skip(json);
            continue;
        }
        start_line(outliner, depth + 1);
        show_text(outliner, key, false);
        tl_build_string(&outliner->lines, ": ");
        show_value(outliner, depth + 1);
    }
    if (count > most) {
        start_line(outliner, depth + 1);
        show_omitted(outliner, count - most);
    }
}

static bool is_mapping(tl_text type) {
    return tl_has_suffix(type.data, "dict") || tl_text_equal(type, TL_LITERAL("Counter"));
}

/* The first member names the type, and has the contents. */
static void show_typed(outliner *outliner, size_t depth) {
    tl_json *json = &outliner->json;
    tl_text type;
    if (!tl_json_enter_object(json) || !tl_json_next_member(json, &type))
        return;
    show_text(outliner, type, false);
    tl_json_kind kind = tl_json_peek(json);
    if (kind == TL_JSON_OBJECT && is_mapping(type)) {
        show_members(outliner, depth);
    } else if (kind == TL_JSON_ARRAY && !tl_text_equal(type, TL_LITERAL("PerRank"))) {
        show_elements(outliner, depth, is_mapping(type));
    } else {
        tl_build_string(&outliner->lines, " ");
        show_value(outliner, depth);
    }
    while (tl_json_next_member(json, &type))
        tl_json_skip(json);
}

static void show_value(outliner *outliner, size_t depth) {
    tl_json *json = &outliner->json;
    tl_json_kind kind = tl_json_peek(json);
    tl_text text;
    if (kind == TL_JSON_OBJECT) {
        show_typed(outliner, depth);
    } else if (kind == TL_JSON_ARRAY) {
        tl_build_string(&outliner->lines, "list");
        show_elements(outliner, depth, false);
    } else if (kind == TL_JSON_STRING ? tl_json_string(json, &text)
                                      : tl_json_python_literal(json, &text) != TL_JSON_INVALID) {
        show_text(outliner, text, kind == TL_JSON_STRING);
    }
}

/* NOLINTEND(misc-no-recursion) */

static void show_document(outliner *outliner) {
    tl_json *json = &outliner->json;
    tl_text key;
    uint64_t version = 0;
    tl_json_enter_object(json);
    while (tl_json_next_member(json, &key)) {
        if (tl_text_equal(key, TL_LITERAL("version"))) {
            tl_json_unsigned(json, &version);
        } else if (!tl_text_equal(key, TL_LITERAL("state"))) {
            tl_json_skip(json);
        } else if (version == 1) {
            tl_build_spaces(&outliner->lines, 2);
            show_value(outliner, 1);
        } else {
            tl_json_fail(json, "it is not of version 1");
        }
    }
    tl_json_finish(json);
}

static tl_status read_structure(const tl_model *model, const tl_tensor_info *tensor, char *text,
                                tl_error *error) {
    tl_request request = {sizeof request, .name = tensor->name};
    tl_load_options options = {sizeof options, &request, 1, .verify = true, .no_tune = true};
    tl_status status = tl_buffer_wrap((tl_device){0}, text, tensor->size, &request.buffer, error);
    if (status == TL_OK)
        status = tl_load(model, &options, NULL, error);
    tl_buffer_release(request.buffer);
    return status;
}

tl_status tl_state_outline(const tl_model *model, bool whole, char **outline, tl_error *error) {
    if (outline)
        *outline = NULL;
    if (!model || !outline)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_state_outline needs a model and an output");
    tl_shown path = tl_show_string(tl_model_path(model));
    const tl_tensor_info *tensor = tl_model_find(model, TL_LITERAL(TL_STRUCTURE_NAME));
    if (!tensor)
        return TL_FAIL(error, TL_ERROR_NOT_FOUND, "%s: this model is no state", path.text);
    char *text = tl_allocate(tensor->size + TL_JSON_PADDING, 1);
    tl_status status = text ? read_structure(model, tensor, text, error) : tl_fail_memory(error);
    outliner outliner = {.is_whole = whole};
    if (status == TL_OK) {
        tl_json_init(&outliner.json, text, tensor->size);
        show_document(&outliner);
    }
    if (outliner.json.problem)
        status = TL_FAIL(error, TL_ERROR_FORMAT, "%s: cannot show the structure: %s, at byte %zu",
                         path.text, outliner.json.problem, outliner.json.problem_at);
    if (status != TL_OK)
        free(outliner.lines.data);
    else if (!(*outline = tl_build_finish(&outliner.lines)))
        status = tl_fail_memory(error);
    free(text);
    return status;
}
