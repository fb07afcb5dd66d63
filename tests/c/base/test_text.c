#include "fixture.h"

#include "base/text.h"

static void escapes_what_could_drive_a_terminal(void **state) {
    (void)state;
    char output[80];
    tl_text text = TL_LITERAL("a\x1b[2J\n\0\x7f\xc2\x9b\xe2\x80\xa8\xff重み");
    assert_int_equal(tl_text_escape(text, output, sizeof output), text.size);
    assert_string_equal(output, "a\\x1b[2J\\n\\x00\\x7f\\u009b\\u2028\\xff重み");
}

static void stops_between_characters(void **state) {
    (void)state;
    char output[6];
    assert_int_equal(tl_text_escape(tl_text_of("重み"), output, sizeof output), 3);
    assert_string_equal(output, "重");
    assert_int_equal(tl_text_escape(tl_text_of("a"), NULL, 0), 0);
}

static void a_long_path_leaves_room_for_the_cause(void **state) {
    (void)state;
    char path[3000];
    for (size_t i = 0; i < sizeof path; i++)
        path[i] = i % 100 == 0 ? '/' : 'x';
    snprintf(path + sizeof path - 20, 20, "/end.safetensors");
    tl_model *model = NULL;
    assert_fails(tl_model_open(path, NULL, &model, &error), TL_ERROR_NOT_FOUND,
                 "/end.safetensors: cannot open: No such file");
    assert_int_equal(error.system_code, ENOENT);
}

static void reads_sizes_with_their_units(void **state) {
    (void)state;
    static const struct {
        const char *text;
        uint64_t size; /* 0 if it is refused. */
    } cases[] = {{"512", 512},
                 {"4KiB", 4096},
                 {"1.5 gb", 1500000000},
                 {".5k", 500},
                 {"2.", 2},
                 {"7B", 7},
                 {"3TiB", 3ULL << 40},
                 {"0.1MiB", 104858},
                 {"9223372036854775807", INT64_MAX},
                 {"9223372036854775808", 0},
                 {"9000000TiB", 0},
                 {"0", 0},
                 {"0.2", 0},
                 {"", 0},
                 {".", 0},
                 {"GB", 0},
                 {"-1", 0},
                 {"1e3", 0},
                 {"1XB", 0},
                 {"1iB", 0},
                 {"1KBB", 0},
                 {"1.2.3", 0}};
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++) {
        uint64_t size = 0;
        assert_int_equal(tl_text_to_size(tl_text_of(cases[i].text), &size), cases[i].size > 0);
        assert_int_equal(size, cases[i].size);
    }
}

static void reads_times_with_their_zones(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t seconds;
    } cases[] = {{"2024-01-31T12:00:00Z", 1706702400},
                 {"2024-01-31T12:00:00.123Z", 1706702400},
                 {"2024-01-31T13:30:00.5+01:30", 1706702400},
                 {"2024-01-31T04:00:00-08:00", 1706702400},
                 {"2024-01-31", 0},
                 {"soon", 0}};
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++)
        assert_int_equal(tl_parse_time(tl_text_of(cases[i].text)), cases[i].seconds);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(escapes_what_could_drive_a_terminal),
        cmocka_unit_test(stops_between_characters),
        cmocka_unit_test(a_long_path_leaves_room_for_the_cause),
        cmocka_unit_test(reads_sizes_with_their_units),
        cmocka_unit_test(reads_times_with_their_zones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
