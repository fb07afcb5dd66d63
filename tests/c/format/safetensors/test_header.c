#include "fixture.h"

#define A "\"a\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]}"

static char file[1024];
static tl_header *header;

/* A '~' in the text stands for NUL. */
static size_t frame(const char *json, size_t data_size) {
    uint64_t size = strlen(json);
    memcpy(file, &size, 8);
    for (size_t i = 0; i < size; i++)
        file[8 + i] = (char)(json[i] == '~' ? 0 : json[i]);
    return 8 + size + data_size;
}

static tl_status parse(const char *json, size_t data_size, bool lenient) {
    tl_header_free(header);
    tl_header_options options = {.struct_size = sizeof options, .lenient = lenient};
    return tl_header_parse(file, frame(json, data_size), &options, &header, &error);
}

static int free_header(void **state) {
    (void)state;
    tl_header_free(header);
    header = NULL;
    return 0;
}

static void describes_tensors_in_the_order_of_their_bytes(void **state) {
    (void)state;
    assert_ok(parse("{\"b\\u0000\":[\"F4\",[4],[24,26]]," A "}", 26, false));
    memset(file, 0, sizeof file);
    assert_int_equal(tl_header_tensor_count(header), 2);
    const tl_tensor_info *a = tl_header_tensor(header, 0);
    assert_string_equal(a->name.data, "a");
    assert_int_equal(a->dtype, TL_DTYPE_F32);
    assert_int_equal(a->rank, 2);
    assert_memory_equal(a->shape, ((uint64_t[]){2, 3}), 16);
    const tl_tensor_info *b = tl_header_find(header, (tl_text){"b\0", 2});
    assert_ptr_equal(b, tl_header_tensor(header, 1));
    assert_int_equal(b->offset, 24);
    assert_int_equal(b->size, 2);
    assert_null(tl_header_find(header, tl_text_of("b")));
    assert_null(tl_header_tensor(header, 2));
}

static void knows_all_22_dtypes(void **state) {
    (void)state;
    unsigned count = 0;
    unsigned bits = 0;
    for (tl_dtype dtype = TL_DTYPE_U64, found = 0; tl_dtype_name(dtype); dtype++, count++) {
        assert_true(tl_dtype_find(tl_text_of(tl_dtype_name(dtype)), &found));
        assert_int_equal(found, dtype);
        bits += tl_dtype_bits(dtype);
    }
    assert_int_equal(count, 22);
    assert_int_equal(bits, 4 * 64 + 3 * 32 + 4 * 16 + 8 * 8 + 2 * 6 + 4);
    assert_null(tl_dtype_name(0));
}

static void tells_empty_metadata_from_none(void **state) {
    (void)state;
    size_t count = 1;
    assert_ok(parse("{\"__metadata__\":null}", 0, false));
    assert_null(tl_header_metadata(header, &count));
    assert_ok(parse("{\"__metadata__\":{}}", 0, false));
    assert_non_null(tl_header_metadata(header, &count));
    assert_int_equal(count, 0);
}

static void the_last_of_a_repeated_name_wins(void **state) {
    (void)state;
    assert_ok(parse(
        "{\"a\":[\"U8\",[5],[9,1]],\"__metadata__\":{\"k\":\"1\",\"j\":\"2\",\"k\":\"3\"}," A "}",
        24, false));
    assert_int_equal(tl_header_tensor_count(header), 1);
    assert_int_equal(tl_header_tensor(header, 0)->shape[1], 3);
    size_t count = 0;
    const tl_metadata *metadata = tl_header_metadata(header, &count);
    assert_int_equal(count, 2);
    assert_string_equal(metadata[0].key.data, "k");
    assert_string_equal(metadata[0].value.data, "3");
}

static void parses_the_start_of_a_larger_file(void **state) {
    (void)state;
    size_t size = frame("{" A "}", 0);
    tl_header_options options = {.struct_size = sizeof options, .file_size = size + 24};
    assert_fails(tl_header_parse(file, size - 1, &options, &header, &error), TL_ERROR_ARGUMENT,
                 "the header takes 65 bytes");
    assert_ok(tl_header_parse(file, size, &options, &header, &error));
    assert_int_equal(tl_header_data_offset(header), size);
}

static void leniency_covers_nul_padding_and_trailing_bytes_only(void **state) {
    (void)state;
    assert_fails(parse("{" A "} ~~ ~", 24, false), TL_ERROR_FORMAT,
                 "NUL bytes, not spaces; --lenient");
    assert_fails(parse("{" A "}", 27, false), TL_ERROR_FORMAT,
                 "3 trailing bytes after the last tensor; --lenient");
    assert_ok(parse("{" A "} ~~ ~", 27, true));
    assert_fails(parse("{" A "}~x", 24, true), TL_ERROR_FORMAT, "more text");
    assert_fails(parse("{" A "}", 20, true), TL_ERROR_FORMAT, "4 bytes are missing");
}

static void an_error_names_the_tensor_the_field_and_the_byte(void **state) {
    (void)state;
    assert_fails(parse("{" A ",\"b\\n\":{\"shape\":[-1]}}", 24, false), TL_ERROR_FORMAT,
                 "at byte 81: tensor \"b\\n\": shape: expected a plain integer");
    assert_fails(parse("{\"a\":{\"dtype\":\"f32\"}}", 0, false), TL_ERROR_FORMAT,
                 "unknown dtype \"f32\"");
    assert_fails(parse("{\"__metadata__\":{\"k\":1}}", 0, false), TL_ERROR_FORMAT,
                 "metadata key \"k\": expected a string");
    assert_null(header);
}

static void multiplies_dimensions_from_the_left(void **state) {
    (void)state;
    assert_ok(parse("{\"a\":[\"U8\",[0,4294967296,4294967296],[0,0]]}", 0, false));
    assert_fails(parse("{\"a\":[\"U8\",[4294967296,4294967296,0],[0,0]]}", 0, false),
                 TL_ERROR_FORMAT, "overflows");
}

static void options_from_other_versions_work(void **state) {
    (void)state;
    size_t size = frame("{" A "}", 25);
    struct {
        tl_header_options options;
        uint64_t later;
    } newer = {{.struct_size = sizeof newer, .lenient = true}, 1};
    assert_fails(tl_header_parse(file, size, &newer.options, &header, &error), TL_ERROR_UNSUPPORTED,
                 "needs a newer libtensorlift");
    newer.options.struct_size = 0;
    assert_fails(tl_header_parse(file, size, &newer.options, &header, &error), TL_ERROR_ARGUMENT,
                 "sizeof(tl_header_options)");
    newer.options.struct_size = offsetof(tl_header_options, lenient);
    assert_fails(tl_header_parse(file, size, &newer.options, &header, &error), TL_ERROR_FORMAT,
                 "trailing");
    newer.options.struct_size = sizeof newer;
    newer.later = 0;
    assert_ok(tl_header_parse(file, size, &newer.options, &header, &error));
}

#define HEADER_TEST(function) cmocka_unit_test_teardown(function, free_header)

int main(void) {
    const struct CMUnitTest tests[] = {
        HEADER_TEST(describes_tensors_in_the_order_of_their_bytes),
        HEADER_TEST(knows_all_22_dtypes),
        HEADER_TEST(tells_empty_metadata_from_none),
        HEADER_TEST(the_last_of_a_repeated_name_wins),
        HEADER_TEST(parses_the_start_of_a_larger_file),
        HEADER_TEST(leniency_covers_nul_padding_and_trailing_bytes_only),
        HEADER_TEST(an_error_names_the_tensor_the_field_and_the_byte),
        HEADER_TEST(multiplies_dimensions_from_the_left),
        HEADER_TEST(options_from_other_versions_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
