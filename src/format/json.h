/* A strict JSON reader that the caller drives, value by value.
 *
 * It allocates nothing and does not recurse. Strings are unescaped where they lie, and get a NUL
 * at their end. The first problem sticks: after it, every call returns false. */
#ifndef TL_FORMAT_JSON_H
#define TL_FORMAT_JSON_H

#include "base/text.h"

enum {
    TL_JSON_MAX_DEPTH = 127,
    TL_JSON_MOST_DIGITS = 4300, /* Of an integer, as in Python. */
    TL_JSON_PADDING = 16,       /* Writable bytes that must follow the text. */
};

typedef enum tl_json_kind {
    TL_JSON_INVALID,
    TL_JSON_OBJECT,
    TL_JSON_ARRAY,
    TL_JSON_STRING,
    TL_JSON_NUMBER,
    TL_JSON_BOOLEAN,
    TL_JSON_NULL,
} tl_json_kind;

typedef struct tl_json {
    char *start;
    char *next;
    char *end;
    unsigned depth;
    bool just_entered;   /* So no comma is due before the next member or element. */
    const char *problem; /* A static text, or NULL while all is well. */
    size_t problem_at;   /* Its byte offset in the text. */
} tl_json;

void tl_json_init(tl_json *json, char *text, size_t size);

/* Records a problem at the current position, unless there is one already. Returns false. */
bool tl_json_fail(tl_json *json, const char *problem);

/* Tells what the next value is, from its first character. */
tl_json_kind tl_json_peek(tl_json *json);

/* After entering, call next_member or next_element before each value. They return false once
 * they have left the container, or on a problem. */
bool tl_json_enter_object(tl_json *json);
bool tl_json_next_member(tl_json *json, tl_text *key);
bool tl_json_enter_array(tl_json *json);
bool tl_json_next_element(tl_json *json);

bool tl_json_string(tl_json *json, tl_text *string);

/* Reads a plain integer from 0 to 2^64 - 1: no sign, fraction or exponent. */
bool tl_json_unsigned(tl_json *json, uint64_t *number);

/* Reads a number, a boolean or null as Python writes them, and gives its strict spelling: an
 * integer may be too large for a double, and what is not finite is null. A number's text has no
 * NUL. */
tl_json_kind tl_json_python_literal(tl_json *json, tl_text *text);

/* Checks any value and passes over it. A number must fit in a double. */
bool tl_json_skip(tl_json *json);

/* Checks that only white space is left. */
bool tl_json_finish(tl_json *json);

#endif
