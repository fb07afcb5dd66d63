#include "format/quote.h"

#include <stdio.h>

static void escape(tl_builder *builder, uint32_t code) {
    static const char plain[] = "\"\\\b\f\n\r\t";
    static const char letters[] = "\"\\bfnrt";
    const char *found = code > 0 && code < 0x80 ? strchr(plain, (int)code) : NULL;
    char text[24];
    if (found)
        snprintf(text, sizeof text, "\\%c", letters[found - plain]);
    else if (code < 0x10000)
        snprintf(text, sizeof text, "\\u%04x", code);
    else
        snprintf(text, sizeof text, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10),
                 0xDC00 + (code & 0x3FF));
    tl_build_string(builder, text);
}

/* Bytes above `highest_raw` are escaped, unless they are printable and that is enough. */
static void quote(tl_builder *builder, tl_text text, unsigned char highest_raw,
                  bool keeps_printable) {
    tl_build_string(builder, "\"");
    for (size_t at = 0; at < text.size;) {
        size_t start = at;
        for (unsigned char byte = 0; at < text.size; at++) {
            byte = (unsigned char)text.data[at];
            if (byte < ' ' || byte > highest_raw || byte == '"' || byte == '\\')
                break;
        }
        tl_build(builder, (tl_text){text.data + start, at - start});
        if (at < text.size) {
            uint32_t code = 0;
            tl_text rest = {text.data + at, text.size - at};
            rest.size = tl_utf8_decode(rest, &code);
            if (keeps_printable && code >= 0x80 && !tl_is_unicode_control(code))
                tl_build(builder, rest);
            else
                escape(builder, rest.size ? code : 0xFFFD);
            at += rest.size ? rest.size : 1;
        }
    }
    tl_build_string(builder, "\"");
}

void tl_quote(tl_builder *builder, tl_text text) {
    quote(builder, text, 0xFF, false);
}

void tl_quote_ascii(tl_builder *builder, tl_text text) {
    quote(builder, text, '~', false);
}

void tl_quote_printable(tl_builder *builder, tl_text text) {
    quote(builder, text, '~', true);
}
