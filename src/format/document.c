#include "format/document.h"

#include "format/json.h"

typedef struct walk {
    tl_json json;
    tl_document_visitor visit;
    void *context;
    char path[TL_LONGEST_DOCUMENT_PATH + 1];
} walk;

/* NOLINTNEXTLINE(misc-no-recursion): the reader bounds the depth. */
static void walk_value(walk *walk, size_t path_size) {
    tl_json *json = &walk->json;
    tl_text value = {0};
    tl_json_kind kind = tl_json_peek(json);
    if (kind == TL_JSON_ARRAY) {
        for (tl_json_enter_array(json); tl_json_next_element(json);)
            walk_value(walk, path_size);
        return;
    }
    if (kind == TL_JSON_OBJECT) {
        tl_text key;
        for (tl_json_enter_object(json); tl_json_next_member(json, &key);) {
            char *end = walk->path + path_size;
            *end = '/';
            if (path_size + 1 < TL_LONGEST_DOCUMENT_PATH &&
                tl_copy_text(end + 1, TL_LONGEST_DOCUMENT_PATH - path_size, key))
                walk_value(walk, path_size + 1 + key.size);
            else
                tl_json_skip(json);
        }
    } else if (kind == TL_JSON_STRING) {
        tl_json_string(json, &value);
    } else if (tl_json_python_literal(json, &value) == TL_JSON_NULL) {
        return;
    }
    walk->path[path_size] = '\0';
    if (!json->problem)
        walk->visit(walk->context, walk->path, value);
}

bool tl_json_walk(char *text, size_t size, tl_document_visitor visit, void *context) {
    walk walk = {.visit = visit, .context = context};
    tl_text rest = {text, size};
    tl_take_word(&rest, "\xEF\xBB\xBF");
    tl_json_init(&walk.json, text + (size - rest.size), rest.size);
    walk_value(&walk, 0);
    return tl_json_finish(&walk.json);
}
