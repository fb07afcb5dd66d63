#include "fixture.h"

#include "format/json.h"

static char text[1024];

static tl_json reader_of(const char *source) {
    tl_json json;
    snprintf(text, sizeof text - TL_JSON_PADDING, "%s", source);
    tl_json_init(&json, text, strlen(text));
    return json;
}

static tl_json skipped(const char *source) {
    tl_json json = reader_of(source);
    tl_json_skip(&json);
    tl_json_finish(&json);
    return json;
}

static void accepts_every_kind_of_value(void **state) {
    (void)state;
    static const char *const documents[] = {
        "{}",
        " [ ] ",
        "null",
        "\t[true,false,null]\r\n",
        "{\"a\":{\"b\":[[],{}]},\"a\":\"}\"}",
        "[0,-0,-1.5,1e5,1E+5,0.1e-5]",
        "0e99999999999",
        "1e-99999999999",
        "1.7976931348623157e308",
        "0.00017976931348623157e312",
        "\"\x7f\xf4\x8f\xbf\xbf\"",
    };
    for (size_t i = 0; i < TL_COUNT_OF(documents); i++)
        assert_null(skipped(documents[i]).problem);
}

static void says_what_is_wrong_and_where(void **state) {
    (void)state;
    static const struct {
        const char *text;
        size_t at;
        const char *problem;
    } cases[] = {
        {"", 0, "ends too early"},
        {"[1,", 3, "ends too early"},
        {"\"abc", 4, "ends too early"},
        {"[1,]", 3, "expected a value"},
        {"[,1]", 1, "expected a value"},
        {"[1 2]", 3, "expected ',' or ']'"},
        {"[1}", 2, "expected ',' or ']'"},
        {"{\"a\":1,}", 7, "expected a string"},
        {"{\"a\" 1}", 5, "expected ':'"},
        {"{} {}", 3, "more text"},
        {"nul", 0, "expected a value"},
        {"NaN", 0, "expected a value"},
        {"/**/1", 0, "expected a value"},
        {"\f1", 0, "expected a value"},
        {"01", 0, "malformed number"},
        {"-", 0, "malformed number"},
        {"1.", 0, "malformed number"},
        {"1e+", 0, "malformed number"},
        {"1e999", 0, "too large"},
        {"-1.7976931348623159e308", 0, "too large"},
        {"0.2e309", 0, "too large"},
        {"\"a\tb\"", 2, "control character"},
        {"\"\\x\"", 1, "invalid escape"},
        {"\"\\u12g4\"", 1, "invalid escape"},
        {"\"\\ud83d\\u0041\"", 1, "lone surrogate"},
        {"\"\\ude00\"", 1, "lone surrogate"},
        {"\"ab\xc0\x80\"", 3, "UTF-8"},
        {"\"\xed\xa0\x80\"", 1, "UTF-8"},
        {"\"\xf4\x90\x80\x80\"", 1, "UTF-8"},
        {"\"\xe2\x82\"", 1, "UTF-8"},
    };
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++) {
        tl_json json = skipped(cases[i].text);
        assert_contains(json.problem ? json.problem : cases[i].text, cases[i].problem);
        assert_int_equal(json.problem_at, cases[i].at);
    }
}

static void nests_127_levels_and_no_more(void **state) {
    (void)state;
    for (size_t depth = 127; depth <= 128; depth++) {
        char nested[300] = {0};
        memset(nested, '[', depth);
        memset(nested + depth, ']', depth);
        assert_int_equal(skipped(nested).problem != NULL, depth == 128);
    }
}

static void unescapes_strings(void **state) {
    (void)state;
    static const char expected[] = "a long start \"\\/\b\f\n\r\t\0é€😀 é and an end";
    tl_json json = reader_of("\"a long start \\\"\\\\\\/\\b\\f\\n\\r\\t\\u0000\\u00E9\\u20ac"
                             "\\ud83d\\ude00 é and an end\"");
    tl_text string;
    assert_true(tl_json_string(&json, &string));
    assert_int_equal(string.size, sizeof expected - 1);
    assert_memory_equal(string.data, expected, sizeof expected);
}

static void reads_only_plain_64_bit_integers(void **state) {
    (void)state;
    uint64_t number = 0;
    tl_json json = reader_of(" 18446744073709551615");
    assert_true(tl_json_unsigned(&json, &number));
    assert_int_equal(number, UINT64_MAX);
    static const char *const others[] = {
        "18446744073709551616", "100000000000000000000", "1.0", "1e0", "1E0", "-0", "01", "\"1\""};
    for (size_t i = 0; i < TL_COUNT_OF(others); i++) {
        json = reader_of(others[i]);
        assert_false(tl_json_unsigned(&json, &number));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(accepts_every_kind_of_value),
        cmocka_unit_test(says_what_is_wrong_and_where),
        cmocka_unit_test(nests_127_levels_and_no_more),
        cmocka_unit_test(unescapes_strings),
        cmocka_unit_test(reads_only_plain_64_bit_integers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
