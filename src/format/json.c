#include "format/json.h"

#include "base/arithmetic.h"

/* The padding is all NULs, which no token accepts. So scanning needs no checks for the end, and
 * may look ahead by a word. */
void tl_json_init(tl_json *json, char *text, size_t size) {
    memset(text + size, 0, TL_JSON_PADDING);
    *json = (tl_json){.start = text, .next = text, .end = text + size};
}

bool tl_json_fail(tl_json *json, const char *problem) {
    if (!json->problem) {
        json->problem = problem;
        json->problem_at = (size_t)(json->next - json->start);
    }
    json->next = json->end;
    return false;
}

static bool fail_at(tl_json *json, char *position, const char *problem) {
    json->next = position;
    return tl_json_fail(json, position >= json->end ? "the text ends too early" : problem);
}

static inline char skip_space(tl_json *json) {
    char next = *json->next;
    while ((unsigned char)next <= ' ' &&
           (next == ' ' || next == '\n' || next == '\r' || next == '\t'))
        next = *++json->next;
    return next;
}

static inline bool accept(tl_json *json, char token) {
    if (*json->next != token && skip_space(json) != token)
        return false;
    json->next++;
    return true;
}

static inline bool expect(tl_json *json, char token, const char *problem) {
    return accept(json, token) || fail_at(json, json->next, problem);
}

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

tl_json_kind tl_json_peek(tl_json *json) {
    char first = skip_space(json);
    switch (first) {
    case '{':
        return TL_JSON_OBJECT;
    case '[':
        return TL_JSON_ARRAY;
    case '"':
        return TL_JSON_STRING;
    case 't':
    case 'f':
        return TL_JSON_BOOLEAN;
    case 'n':
        return TL_JSON_NULL;
    default:
        return first == '-' || is_digit(first) ? TL_JSON_NUMBER : TL_JSON_INVALID;
    }
}

/* Containers. */

static inline bool enter(tl_json *json, char bracket, const char *problem) {
    if (json->depth == TL_JSON_MAX_DEPTH && skip_space(json) == bracket)
        return tl_json_fail(json, "nested deeper than the limit of 127 levels");
    if (!expect(json, bracket, problem))
        return false;
    json->depth++;
    json->just_entered = true;
    return true;
}

static inline bool advance(tl_json *json, char bracket, const char *problem) {
    bool first = json->just_entered;
    json->just_entered = false;
    if (accept(json, bracket)) {
        json->depth--;
        return false;
    }
    return first ? !json->problem : expect(json, ',', problem);
}

bool tl_json_enter_object(tl_json *json) {
    return enter(json, '{', "expected an object");
}

bool tl_json_next_member(tl_json *json, tl_text *key) {
    return advance(json, '}', "expected ',' or '}'") && tl_json_string(json, key) &&
           expect(json, ':', "expected ':'");
}

bool tl_json_enter_array(tl_json *json) {
    return enter(json, '[', "expected an array");
}

bool tl_json_next_element(tl_json *json) {
    return advance(json, ']', "expected ',' or ']'");
}

/* Strings. */

/* Returns the first quote, backslash, control character or byte outside ASCII. */
static inline char *find_special(char *at) {
    const uint64_t ones = 0x0101010101010101U;
    for (;; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, at, sizeof word);
        /* A borrow can set a wrong bit only above a right one, and the lowest is the one used. */
        uint64_t hits = ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones) |
                        (word - ones * ' ') | word;
        hits &= ones * 0x80;
        if (hits)
            return at + __builtin_ctzll(hits) / 8;
    }
}

/* Reads \uXXXX. */
static bool read_code_unit(const char *at, uint32_t *unit) {
    if (at[0] != '\\' || at[1] != 'u')
        return false;
    *unit = 0;
    for (int i = 2; i < 6; i++) {
        int letter = at[i] | 0x20;
        if (!is_digit(at[i]) && (letter < 'a' || letter > 'f'))
            return false;
        *unit = *unit * 16 + (uint32_t)(is_digit(at[i]) ? at[i] - '0' : letter - 'a' + 10);
    }
    return true;
}

/* Returns the length of the escape at `at`, or 0 if it is none. */
static size_t read_escape(const char *at, uint32_t *code) {
    static const char letters[] = "\"\\/bfnrt";
    static const unsigned char meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, at[1], sizeof letters - 1);
    if (letter) {
        *code = meanings[letter - letters];
        return 2;
    }
    if (!read_code_unit(at, code))
        return 0;
    if (*code < 0xD800 || *code > 0xDFFF)
        return 6;
    uint32_t low = 0;
    if (*code > 0xDBFF || !read_code_unit(at + 6, &low) || low < 0xDC00 || low > 0xDFFF)
        return 0;
    *code = 0x10000 + ((*code - 0xD800) << 10) + (low - 0xDC00);
    return 12;
}

/* Goes on from the first character that needs care. No escape is shorter than what it stands for,
 * so writing never overtakes reading. */
static bool read_string_rest(tl_json *json, char *at, tl_text *string) {
    char *output = at;
    while (*at != '"') {
        uint32_t code = 0;
        if ((unsigned char)*at < ' ')
            return fail_at(json, at, "a raw control character in a string");
        size_t length = *at == '\\' ? read_escape(at, &code)
                                    : tl_utf8_decode((tl_text){at, TL_JSON_PADDING}, &code);
        if (length == 0)
            return fail_at(json, at,
                           *at == '\\' ? "an invalid escape or a lone surrogate" : "invalid UTF-8");
        output += tl_utf8_encode(code, output);
        char *plain = at + length;
        at = find_special(plain);
        memmove(output, plain, (size_t)(at - plain));
        output += at - plain;
    }
    *output = '\0';
    *string = (tl_text){json->next, (size_t)(output - json->next)};
    json->next = at + 1;
    return true;
}

bool tl_json_string(tl_json *json, tl_text *string) {
    if (!expect(json, '"', "expected a string"))
        return false;
    char *at = find_special(json->next);
    if (*at != '"')
        return read_string_rest(json, at, string);
    *string = (tl_text){json->next, (size_t)(at - json->next)};
    json->next = at + 1;
    *at = '\0';
    return true;
}

/* Numbers. */

bool tl_json_unsigned(tl_json *json, uint64_t *number) {
    skip_space(json);
    char *first = json->next;
    char *at = first;
    uint64_t value = 0;
    for (; is_digit(*at); at++)
        value = value * 10 + (uint64_t)(*at - '0');
    ptrdiff_t digits = at - first;
    if (digits == 0 || (*first == '0' && digits > 1) || *at == '.' || (*at | 0x20) == 'e')
        return fail_at(json, first, "expected a plain integer of zero or more");
    if (digits > 20 || (digits == 20 && memcmp(first, "18446744073709551615", 20) > 0))
        return fail_at(json, first, "the integer does not fit in 64 bits");
    json->next = at;
    *number = value;
    return true;
}

static char *skip_digits(char *at) {
    while (is_digit(*at))
        at++;
    return at;
}

/* Whether `digits`, with its point at `point`, times 10^exponent rounds to infinity. This is
 * decided on the text because strtod obeys the locale. */
static bool overflows_double(const char *digits, const char *point, int64_t exponent) {
    static const char least_infinite[] = "1797693134862315808"; /* From the 10^308 place down. */
    const char *at = digits + strspn(digits, "0");
    if (at == point && *at == '.')
        at += 1 + strspn(at + 1, "0");
    if (!is_digit(*at))
        return false;
    int64_t magnitude = exponent + (point - at) - (at < point);
    if (magnitude != 308)
        return magnitude > 308;
    for (const char *limit = least_infinite; *limit; limit++, at++) {
        if (at == point && *at == '.')
            at++;
        if (*at != *limit)
            return is_digit(*at) && *at > *limit;
    }
    return true;
}

static bool scan_number(tl_json *json, bool *overflows) {
    char *digits = json->next + (*json->next == '-');
    char *point = skip_digits(digits);
    char *at = *point == '.' ? skip_digits(point + 1) : point;
    if (point == digits || (*digits == '0' && point > digits + 1) || at == point + 1)
        return tl_json_fail(json, "a malformed number");
    int64_t exponent = 0;
    if (*at == 'e' || *at == 'E') {
        int64_t sign = at[1] == '-' ? -1 : 1;
        at += at[1] == '-' || at[1] == '+' ? 2 : 1;
        if (!is_digit(*at))
            return tl_json_fail(json, "a malformed number");
        for (; is_digit(*at); at++) {
            if (exponent < INT32_MAX)
                exponent = exponent * 10 + (*at - '0');
        }
        exponent *= sign;
    }
    *overflows = overflows_double(digits, point, exponent);
    json->next = at;
    return true;
}

static bool skip_number(tl_json *json) {
    char *start = json->next;
    bool overflows = false;
    return scan_number(json, &overflows) &&
           (!overflows || fail_at(json, start, "the number is too large for a double"));
}

/* Whole values. */

static bool accept_word(tl_json *json, tl_text word) {
    if (memcmp(json->next, word.data, word.size) != 0)
        return false;
    json->next += word.size;
    return true;
}

static bool skip_scalar(tl_json *json, tl_json_kind kind) {
    tl_text ignored;
    if (kind == TL_JSON_STRING)
        return tl_json_string(json, &ignored);
    if (kind == TL_JSON_NUMBER)
        return skip_number(json);
    return accept_word(json, TL_LITERAL("null")) || accept_word(json, TL_LITERAL("true")) ||
           accept_word(json, TL_LITERAL("false")) || fail_at(json, json->next, "expected a value");
}

tl_json_kind tl_json_python_literal(tl_json *json, tl_text *text) {
    tl_json_kind kind = tl_json_peek(json);
    const char *start = json->next;
    *text = kind != TL_JSON_BOOLEAN ? TL_LITERAL("null")
            : *start == 't'         ? TL_LITERAL("true")
                                    : TL_LITERAL("false");
    if (accept_word(json, TL_LITERAL("NaN")) || accept_word(json, TL_LITERAL("Infinity")) ||
        accept_word(json, TL_LITERAL("-Infinity")))
        return TL_JSON_NULL;
    if (kind != TL_JSON_NUMBER)
        return accept_word(json, *text) || tl_json_fail(json, "expected a value") ? kind
                                                                                  : TL_JSON_INVALID;
    bool overflows = false;
    if (!scan_number(json, &overflows))
        return TL_JSON_INVALID;
    size_t digits = strspn(start + (*start == '-'), "0123456789");
    bool is_integer = start + (*start == '-') + digits == json->next;
    if (is_integer && digits > TL_JSON_MOST_DIGITS) {
        tl_json_fail(json, "the integer has too many digits");
        return TL_JSON_INVALID;
    }
    if (overflows && !is_integer)
        return TL_JSON_NULL;
    *text = (tl_text){start, (size_t)(json->next - start)};
    return TL_JSON_NUMBER;
}

bool tl_json_skip(tl_json *json) {
    bool in_object[TL_JSON_MAX_DEPTH + 1] = {false};
    unsigned floor = json->depth;
    do {
        tl_json_kind kind = tl_json_peek(json);
        if (kind != TL_JSON_OBJECT && kind != TL_JSON_ARRAY)
            skip_scalar(json, kind);
        else if (kind == TL_JSON_OBJECT ? tl_json_enter_object(json) : tl_json_enter_array(json))
            in_object[json->depth] = kind == TL_JSON_OBJECT;

        /* Leave every container that ends here, until a value is due again. */
        tl_text key;
        while (json->depth > floor && !json->problem) {
            if (in_object[json->depth] ? tl_json_next_member(json, &key)
                                       : tl_json_next_element(json))
                break;
        }
    } while (json->depth > floor && !json->problem);
    return !json->problem;
}

bool tl_json_finish(tl_json *json) {
    while (accept_word(json, TL_LITERAL("        "))) /* A header may be padded to a whole page. */
        continue;
    skip_space(json);
    if (json->next != json->end)
        return tl_json_fail(json, "more text after the end of the JSON");
    return !json->problem;
}
