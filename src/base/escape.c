/* Making users' text safe to show on a terminal. */
#include <stdio.h>

#include "base/text.h"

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
    while (tail < text.size && tl_is_continuation(text.data[tail]))
        tail++;
    char *end = stpcpy(shown.text + strlen(shown.text), "...");
    tl_text_escape((tl_text){text.data + tail, text.size - tail}, end,
                   sizeof shown.text - (size_t)(end - shown.text));
    return shown;
}

tl_shown tl_show_string(const char *string) {
    return tl_show(tl_text_of(string));
}
