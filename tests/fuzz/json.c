/* Walking a document value by value must reach the verdict that skipping it whole does. */
#include "fuzz.h"

/* NOLINTNEXTLINE(misc-no-recursion): the reader bounds the depth. */
static void walk(tl_json *json) {
    tl_text text;
    tl_json_kind kind = tl_json_peek(json);
    if (kind == TL_JSON_OBJECT) {
        for (tl_json_enter_object(json); tl_json_next_member(json, &text); walk(json))
            require_utf8(text);
    } else if (kind == TL_JSON_ARRAY) {
        for (tl_json_enter_array(json); tl_json_next_element(json);)
            walk(json);
    } else if (kind == TL_JSON_STRING) {
        if (tl_json_string(json, &text))
            require_utf8(text);
    } else {
        tl_json as_integer = *json;
        uint64_t number = 0;
        const char *start = json->next;
        tl_json_skip(json);
        if (tl_json_unsigned(&as_integer, &number))
            require(as_integer.next == json->next && number == strtoull(start, NULL, 10));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tl_json skipped;
    tl_json walked;
    tl_json_init(&skipped, padded_copy(data, size), size);
    tl_json_init(&walked, padded_copy(data, size), size);
    tl_json_skip(&skipped);
    walk(&walked);
    require(tl_json_finish(&skipped) == tl_json_finish(&walked));
    require(skipped.problem_at == walked.problem_at && skipped.problem_at <= size);
    free(skipped.start);
    free(walked.start);
    return 0;
}
