/* UTF-8, and users' text inside our messages. */
#ifndef TL_BASE_TEXT_H
#define TL_BASE_TEXT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <tensorlift/text.h>

#define TL_LITERAL(string) ((tl_text){(string), sizeof(string) - 1})

/* With a literal as `b`, this compiles to no call. */
static inline bool tl_text_equal(tl_text a, tl_text b) {
    return a.size == b.size && (b.size == 0 || memcmp(a.data, b.data, b.size) == 0);
}

static inline bool tl_text_starts_with(tl_text text, tl_text prefix) {
    return text.size >= prefix.size && memcmp(text.data, prefix.data, prefix.size) == 0;
}

/* In any letter case. */
bool tl_has_suffix(const char *name, const char *suffix);

/* For qsort and bsearch over an array of C strings. */
static inline int tl_compare_strings(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static inline bool tl_is_space(char byte) {
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

/* Without the white space at its ends. */
tl_text tl_trim(tl_text text);

/* These move the text past a word or a decimal number that starts it, if one does. */
bool tl_take_word(tl_text *text, const char *word);
bool tl_take_number(tl_text *text, uint64_t *number);

/* Whether it is exactly so many hexadecimal digits, in lower case. */
bool tl_is_hex(const char *string, size_t digits);

/* Copies as much as fits, and a NUL. Returns whether that was all of it. */
bool tl_copy_text(char *to, size_t capacity, tl_text text);

/* Returns the seconds since 1970 of a time such as 2024-01-31T12:00:00.5+01:00, or 0. */
int64_t tl_parse_time(tl_text text);

/* Trims a token, and returns whether the rest can stand in an HTTP header as one word. */
bool tl_read_secret(const char *secret, tl_text *trimmed);

static inline bool tl_is_continuation(char byte) {
    return ((unsigned char)byte & 0xC0) == 0x80;
}

/* Returns the length of the character that starts `text`, or 0 if that is not strict UTF-8. */
size_t tl_utf8_decode(tl_text text, uint32_t *code);

bool tl_is_utf8(tl_text text);

/* C1 controls, line separators, and the characters that reorder the text around them. */
bool tl_is_unicode_control(uint32_t code);

/* Orders by bytes, which for UTF-8 is by code points too. */
int tl_text_compare(tl_text a, tl_text b);

/* Writes up to four bytes and returns how many. */
size_t tl_utf8_encode(uint32_t code, char *output);

typedef struct tl_shown {
    char text[400];
} tl_shown;

/* Escapes text, and cuts out the middle of a long one so that it cannot crowd the cause out of a
 * message. The result is meant to be used in place: printf("%s", tl_show(name).text). */
tl_shown tl_show(tl_text text);
tl_shown tl_show_string(const char *string);

#endif
