#include "net/http/response.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/crc32c.h"
#include "net/rdma/protocol.h"

static bool is_named(tl_text name, const char *wanted) {
    return name.size == strlen(wanted) && strncasecmp(name.data, wanted, name.size) == 0;
}

/* One that is too long ends in a checksum of the whole, so that a change anywhere shows. */
static void copy_validator(char *to, size_t capacity, tl_text text) {
    const size_t room = sizeof "01234567";
    tl_copy_text(to, capacity, text);
    if (text.size >= capacity)
        snprintf(to + capacity - room, room, "%08" PRIx32, tl_crc32c(text.data, text.size));
}

/* These words go into messages and URLs. */
static void copy_identifier(char *to, size_t capacity, tl_text text) {
    tl_copy_text(to, capacity, text);
    if (strspn(to, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-") != text.size)
        to[0] = '\0';
}

/* "bytes 0-4095/548105171" */
static bool read_range(tl_response *response, tl_text value) {
    uint64_t last = 0;
    bool is_valid = tl_take_word(&value, "bytes ") && tl_take_number(&value, &response->first) &&
                    tl_take_word(&value, "-") && tl_take_number(&value, &last) &&
                    tl_take_word(&value, "/") && tl_take_number(&value, &response->total);
    response->end = last + 1;
    return is_valid && value.size == 0 && response->first <= last && last < response->total;
}

/* "resolvers";r=0;t=272 */
static void read_rate_limit(tl_response *response, tl_text value) {
    const char *end = value.data + value.size;
    for (const char *at = value.data; (at = memchr(at, ';', (size_t)(end - at)));) {
        at++;
        tl_text parameter = tl_trim((tl_text){at, (size_t)(end - at)});
        if (tl_take_word(&parameter, "t="))
            tl_take_number(&parameter, &response->limit_reset);
    }
}

tl_text tl_unquote_tag(tl_text tag) {
    tl_take_word(&tag, "W/");
    if (tl_take_word(&tag, "\"") && tag.size > 0)
        tag.size--;
    return tag;
}

static void parse_header(tl_response *response, tl_text name, tl_text value,
                         const char *hint_header) {
    if (is_named(name, "Content-Length")) {
        response->has_length = tl_take_number(&value, &response->length);
    } else if (is_named(name, "Content-Range") || is_named(name, TL_HEADER_WRITTEN)) {
        response->has_range = read_range(response, value);
        response->is_written = is_named(name, TL_HEADER_WRITTEN);
    } else if (is_named(name, "ETag")) {
        response->validator.is_weak = tl_take_word(&value, "W/");
        copy_validator(response->validator.tag, sizeof response->validator.tag, value);
    } else if (is_named(name, "Last-Modified")) {
        copy_validator(response->validator.date, sizeof response->validator.date, value);
    } else if (is_named(name, "Content-Encoding")) {
        response->is_encoded = value.size > 0 && !is_named(value, "identity");
    } else if (is_named(name, "Server")) {
        response->is_from_peer = is_named(value, TL_SERVER_NAME);
    } else if (is_named(name, "Location")) {
        response->has_location = true;
    } else if (is_named(name, "Retry-After")) {
        tl_take_number(&value, &response->retry_after);
    } else if (is_named(name, "RateLimit")) {
        read_rate_limit(response, value);
    } else if (is_named(name, "X-Error-Code") || is_named(name, "x-ms-error-code")) {
        copy_identifier(response->code, sizeof response->code, value);
    } else if (is_named(name, "X-Error-Message")) {
        tl_copy_text(response->message, sizeof response->message, value);
    } else if (is_named(name, "X-Linked-ETag")) {
        copy_identifier(response->linked_tag, sizeof response->linked_tag, tl_unquote_tag(value));
    } else if (hint_header && is_named(name, hint_header)) {
        copy_identifier(response->hint, sizeof response->hint, value);
    } else if (is_named(name, TL_HEADER_RDMA)) {
        copy_identifier(response->rdma, sizeof response->rdma, value);
    } else if (is_named(name, TL_HEADER_PAIR)) {
        tl_copy_text(response->pair, sizeof response->pair, value);
    }
}

void tl_response_parse_line(tl_response *response, tl_text line, const char *hint_header) {
    bool is_status = tl_text_starts_with(line, TL_LITERAL("HTTP/"));
    const char *mark = memchr(line.data, is_status ? ' ' : ':', line.size);
    if (!mark)
        return;
    tl_text name = {line.data, (size_t)(mark - line.data)};
    tl_text value = tl_trim((tl_text){mark + 1, line.size - name.size - 1});
    uint64_t status = 0;
    if (!is_status)
        parse_header(response, name, value, hint_header);
    else if (tl_take_number(&value, &status)) /* It starts anew after a 1xx. */
        *response = (tl_response){.status = (int)tl_min(status, 999)};
}

static void parse_element(char *to, size_t capacity, tl_text body, const char *tag) {
    const char *start = memmem(body.data, body.size, tag, strlen(tag));
    start = start ? start + strlen(tag) : NULL;
    const char *end = start ? memchr(start, '<', body.size - (size_t)(start - body.data)) : NULL;
    if (end && to[0] == '\0')
        copy_identifier(to, capacity, (tl_text){start, (size_t)(end - start)});
}

/* The rest of the text may quote a credential. */
void tl_response_parse_body(tl_response *response, tl_text body, const char *hint_tag) {
    parse_element(response->code, sizeof response->code, body, "<Code>");
    if (hint_tag)
        parse_element(response->hint, sizeof response->hint, body, hint_tag);
}

/* Mirrors give one file different dates, so strong tags decide alone. A cache may weaken a tag that
 * it passes on, or drop it and keep the date. */
tl_validation tl_validators_compare(const tl_validator *a, const tl_validator *b) {
    bool have_dates = a->date[0] && b->date[0];
    bool dates_differ = have_dates && strcmp(a->date, b->date) != 0;
    if (a->tag[0] && b->tag[0]) {
        if (strcmp(a->tag, b->tag) != 0)
            return TL_VALIDATION_CHANGED;
        bool is_weak = a->is_weak || b->is_weak;
        return is_weak && dates_differ ? TL_VALIDATION_UNKNOWN : TL_VALIDATION_SAME;
    }
    if (have_dates)
        return dates_differ ? TL_VALIDATION_CHANGED : TL_VALIDATION_SAME;
    bool has_any = a->tag[0] || a->date[0] || b->tag[0] || b->date[0];
    return has_any ? TL_VALIDATION_UNKNOWN : TL_VALIDATION_SAME;
}
