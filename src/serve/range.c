#include "serve/range.h"

#include "base/arithmetic.h"
#include "base/text.h"

/* Our tags have their quotes, so they match nothing but a whole member of the list. */
static bool lists(const char *list, const char *tag) {
    return strcmp(list, "*") == 0 || strstr(list, tag);
}

/* A number too large to hold is past the end of any file. */
static bool take_position(tl_text *text, uint64_t *position) {
    size_t digits = strspn(text->data, "0123456789");
    if (digits > 0 && !tl_take_number(text, position)) {
        *position = INT64_MAX;
        *text = (tl_text){text->data + digits, text->size - digits};
    }
    return digits > 0;
}

static tl_range parse_range(const char *header, uint64_t file_size) {
    tl_range whole = {200, 0, file_size};
    tl_text text = tl_trim(tl_text_of(header));
    uint64_t first = 0;
    uint64_t last = INT64_MAX;
    if (!tl_take_word(&text, "bytes="))
        return whole;
    bool has_first = take_position(&text, &first);
    if (!tl_take_word(&text, "-"))
        return whole;
    bool has_last = take_position(&text, &last);
    if (text.size > 0 || (!has_first && !has_last) || first > last)
        return whole;
    uint64_t end = has_first ? tl_min(last + 1, file_size) : file_size;
    if (!has_first)
        first = file_size - tl_min(last, file_size);
    return first < end ? (tl_range){206, first, end - first} : (tl_range){.status = 416};
}

tl_range tl_range_choose(tl_range_request request, uint64_t file_size, const char *tag) {
    if (request.if_match && !lists(request.if_match, tag))
        return (tl_range){.status = 412};
    if (request.if_none_match && lists(request.if_none_match, tag))
        return (tl_range){304, 0, file_size};
    if (!request.range || (request.if_range && strcmp(request.if_range, tag) != 0))
        return (tl_range){200, 0, file_size};
    return parse_range(request.range, file_size);
}
