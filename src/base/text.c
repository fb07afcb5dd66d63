#include "base/text.h"

#include <stdio.h>

#include "base/arithmetic.h"

tl_text tl_text_of(const char *string) {
    return (tl_text){string, string ? strlen(string) : 0};
}

static bool is_space(char byte) {
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

tl_text tl_trim(tl_text text) {
    while (text.size > 0 && is_space(text.data[0]))
        text = (tl_text){text.data + 1, text.size - 1};
    while (text.size > 0 && is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

bool tl_take_word(tl_text *text, const char *word) {
    tl_text start = tl_text_of(word);
    if (!tl_text_starts_with(*text, start))
        return false;
    *text = (tl_text){text->data + start.size, text->size - start.size};
    return true;
}

bool tl_take_number(tl_text *text, uint64_t *number) {
    uint64_t value = 0;
    size_t size = 0;
    for (; size < text->size && text->data[size] >= '0' && text->data[size] <= '9'; size++) {
        if (!tl_multiply(value, 10, &value) ||
            !tl_add(value, (uint64_t)(text->data[size] - '0'), &value) || value > INT64_MAX)
            return false;
    }
    if (size == 0)
        return false;
    *number = value;
    *text = (tl_text){text->data + size, text->size - size};
    return true;
}

bool tl_read_secret(const char *secret, tl_text *trimmed) {
    *trimmed = tl_trim(tl_text_of(secret));
    for (size_t i = 0; i < trimmed->size; i++) {
        if (trimmed->data[i] <= ' ' || trimmed->data[i] > '~')
            return false;
    }
    return trimmed->size > 0;
}

static bool is_continuation(char byte) {
    return ((unsigned char)byte & 0xC0) == 0x80;
}

size_t tl_utf8_decode(tl_text text, uint32_t *code) {
    static const uint32_t least_code[] = {0, 0, 0x80, 0x800, 0x10000};
    unsigned char lead = (unsigned char)text.data[0];
    if (lead < 0x80) {
        *code = lead;
        return 1;
    }
    size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (lead < 0xC0 || lead > 0xF4 || length > text.size)
        return 0;
    uint32_t value = lead & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(text.data[i]))
            return 0;
        value = value << 6 | ((unsigned char)text.data[i] & 0x3FU);
    }
    if (value < least_code[length] || value > 0x10FFFF || (value >= 0xD800 && value <= 0xDFFF))
        return 0;
    *code = value;
    return length;
}

bool tl_is_utf8(tl_text text) {
    for (size_t at = 0, length = 0; at < text.size; at += length) {
        uint32_t code = 0;
        length = tl_utf8_decode((tl_text){text.data + at, text.size - at}, &code);
        if (length == 0)
            return false;
    }
    return true;
}

int tl_text_compare(tl_text a, tl_text b) {
    size_t shared = tl_min(a.size, b.size);
    int order = shared > 0 ? memcmp(a.data, b.data, shared) : 0;
    return order != 0 ? order : tl_compare(a.size, b.size);
}

size_t tl_utf8_encode(uint32_t code, char *output) {
    static const unsigned char lead_bits[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        output[i] = (char)(0x80 | (code & 0x3F));
    output[0] = (char)(lead_bits[length] | code);
    return length;
}

bool tl_is_unicode_control(uint32_t code) {
    return (code >= 0x80 && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

enum {
    SPELLING_CAPACITY = 12
};

/* Spells the first character of `text` as a C string, and returns its length in `text`. */
static size_t spell(tl_text text, char spelling[SPELLING_CAPACITY]) {
    uint32_t code = 0;
    size_t length = tl_utf8_decode(text, &code);
    if (code == '\n' || code == '\r' || code == '\t') {
        memcpy(spelling, code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t", 3);
    } else if (length == 0 || code < 0x20 || code == 0x7F) {
        snprintf(spelling, SPELLING_CAPACITY, "\\x%02x", (unsigned char)text.data[0]);
    } else if (tl_is_unicode_control(code)) {
        snprintf(spelling, SPELLING_CAPACITY, "\\u%04x", code);
    } else {
        memcpy(spelling, text.data, length);
        spelling[length] = '\0';
    }
    return length ? length : 1;
}

size_t tl_text_escape(tl_text text, char *output, size_t capacity) {
    size_t consumed = 0;
    size_t written = 0;
    while (consumed < text.size) {
        char spelling[SPELLING_CAPACITY];
        size_t length = spell((tl_text){text.data + consumed, text.size - consumed}, spelling);
        size_t spelled = strlen(spelling);
        if (written + spelled >= capacity)
            break;
        memcpy(output + written, spelling, spelled);
        written += spelled;
        consumed += length;
    }
    if (capacity > 0)
        output[written] = '\0';
    return consumed;
}

tl_shown tl_show(tl_text text) {
    tl_shown shown;
    if (tl_text_escape(text, shown.text, sizeof shown.text) == text.size)
        return shown;

    /* The end of a path is the file's own name, so it is worth as much as the start. */
    size_t head = tl_text_escape(text, shown.text, sizeof shown.text / 2);
    size_t tail = text.size - head > 160 ? text.size - 160 : head;
    while (tail < text.size && is_continuation(text.data[tail]))
        tail++;
    char *end = stpcpy(shown.text + strlen(shown.text), "...");
    tl_text_escape((tl_text){text.data + tail, text.size - tail}, end,
                   sizeof shown.text - (size_t)(end - shown.text));
    return shown;
}

tl_shown tl_show_string(const char *string) {
    return tl_show(tl_text_of(string));
}
