#include "base/text.h"

#include <strings.h>
#include <time.h>

#include "base/arithmetic.h"

tl_text tl_text_of(const char *string) {
    return (tl_text){string, string ? strlen(string) : 0};
}

bool tl_has_suffix(const char *name, const char *suffix) {
    size_t length = strlen(name);
    return length >= strlen(suffix) && strcasecmp(name + length - strlen(suffix), suffix) == 0;
}

tl_text tl_trim(tl_text text) {
    while (text.size > 0 && tl_is_space(text.data[0]))
        text = (tl_text){text.data + 1, text.size - 1};
    while (text.size > 0 && tl_is_space(text.data[text.size - 1]))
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

bool tl_is_hex(const char *string, size_t digits) {
    return strspn(string, "0123456789abcdef") == digits && string[digits] == '\0';
}

bool tl_copy_text(char *to, size_t capacity, tl_text text) {
    size_t size = tl_min(text.size, capacity - 1);
    if (size > 0)
        memcpy(to, text.data, size);
    to[size] = '\0';
    return size == text.size;
}

int64_t tl_parse_time(tl_text text) {
    char string[64];
    struct tm parts = {0};
    tl_copy_text(string, sizeof string, text);
    const char *zone = strptime(string, "%Y-%m-%dT%H:%M:%S", &parts);
    if (!zone)
        return 0;
    zone += strspn(zone, ".0123456789");
    long offset = strptime(zone, "%z", &parts) ? parts.tm_gmtoff : 0;
    return timegm(&parts) - offset;
}

bool tl_read_secret(const char *secret, tl_text *trimmed) {
    *trimmed = tl_trim(tl_text_of(secret));
    for (size_t i = 0; i < trimmed->size; i++) {
        if (trimmed->data[i] <= ' ' || trimmed->data[i] > '~')
            return false;
    }
    return trimmed->size > 0;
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
        if (!tl_is_continuation(text.data[i]))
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
