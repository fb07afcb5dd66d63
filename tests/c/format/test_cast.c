/* That every path casts alike. The Python tests hold the values against PyTorch's. */
#include "checkpoint.h"

#include <math.h>

#include "format/cast.h"

static const tl_dtype targets[] = {TL_DTYPE_F64, TL_DTYPE_F32, TL_DTYPE_F16, TL_DTYPE_BF16};

static size_t width_of(tl_dtype dtype) {
    return tl_dtype_bits(dtype) / 8;
}

static bool is_nan(const unsigned char *element, tl_dtype dtype) {
    double value = 0;
    if (dtype == TL_DTYPE_F64)
        memcpy(&value, element, sizeof value);
    else
        tl_cast_portable(&value, TL_DTYPE_F64, element, dtype, 1);
    return isnan(value);
}

static void assert_alike(const unsigned char *a, const unsigned char *b, tl_dtype dtype,
                         size_t size) {
    for (size_t at = 0; at < size; at += width_of(dtype)) {
        if (memcmp(a + at, b + at, width_of(dtype)) != 0 &&
            !(is_nan(a + at, dtype) && is_nan(b + at, dtype)))
            fail_msg("%s differs at byte %zu", tl_dtype_name(dtype), at);
    }
}

static void the_vector_code_agrees_with_the_portable_code(void **state) {
    (void)state;
    /* Every 16-bit pattern comes up in the high half of a word, with these in the low half. */
    static const uint16_t lows[] = {0, 1, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001};
    size_t words = 65536 * TL_COUNT_OF(lows);
    unsigned char *from = malloc(4 * words + 1);
    unsigned char *results[2] = {malloc(16 * words + 3), malloc(16 * words)};
    for (size_t i = 0; i < words; i++)
        memcpy(from + 1 + 4 * i, &(uint32_t){(uint32_t)(i % 65536) << 16 | lows[i / 65536]}, 4);
    for (tl_dtype dtype = TL_DTYPE_U64; tl_dtype_name(dtype); dtype++) {
        for (size_t i = 0; i < TL_COUNT_OF(targets); i++) {
            if (tl_dtype_cast(dtype, targets[i]) == dtype)
                continue;
            size_t count = width_of(dtype) == 1 ? 1029 : 4 * words / width_of(dtype) - 3;
            tl_cast(results[0] + 3, targets[i], from + 1, dtype, count);
            tl_cast_portable(results[1], targets[i], from + 1, dtype, count);
            assert_alike(results[0] + 3, results[1], targets[i], count * width_of(targets[i]));
        }
    }
    free(results[1]);
    free(results[0]);
    free(from);
}

static const spec tensors[] = {{"odd", TL_DTYPE_F8_E4M3, 2, {7, 5}},
                               {"wide", TL_DTYPE_F64, 2, {30, 5001}},
                               {"half", TL_DTYPE_BF16, 2, {900, 301}},
                               {"whole", TL_DTYPE_I32, 2, {50, 1000}},
                               {"empty", TL_DTYPE_F32, 2, {0, 3}},
                               {"single", TL_DTYPE_F32, 2, {3, 70001}},
                               {0}};

enum {
    TENSORS = TL_COUNT_OF(tensors) - 1
};

static void assert_cast_of(const tl_tensor *cast, const tl_tensor *plain, tl_dtype wanted) {
    const tl_tensor_info *from = tl_tensor_describe(plain);
    const tl_tensor_info *to = tl_tensor_describe(cast);
    size_t count = from->size / width_of(from->dtype);
    assert_int_equal(to->dtype, from->dtype == TL_DTYPE_I32 ? TL_DTYPE_I32 : wanted);
    assert_int_equal(to->size, count * width_of(to->dtype));
    assert_memory_equal(to->shape, from->shape, 2 * sizeof *to->shape);
    unsigned char *expected = malloc(to->size + 1);
    if (to->dtype == from->dtype)
        memcpy(expected, tl_tensor_data(plain), to->size);
    else
        tl_cast(expected, wanted, tl_tensor_data(plain), from->dtype, count);
    assert_alike(tl_tensor_data(cast), expected, to->dtype, to->size);
    free(expected);
}

/* A recording keeps the order, and so has elements that straddle every kind of boundary. */
static void record_with_checksums(void) {
    write_model("plain", tensors, 3);
    tl_tensors *loaded = load("plain", NULL);
    tl_recorder *recorder = NULL;
    assert_ok(tl_recorder_open("m", SAVING(.checksum = true), &recorder, &error));
    for (size_t i = 0; i < TENSORS; i++) {
        tl_text name = tl_text_of(tensors[i].name);
        tl_input input = {sizeof input,     name,
                          tensors[i].dtype, 2,
                          tensors[i].shape, .data = tl_tensor_data(tl_tensors_find(loaded, name))};
        assert_ok(tl_recorder_add(recorder, &input, &error));
    }
    assert_ok(tl_recorder_close(recorder, &error));
    tl_tensors_free(loaded);
}

static void a_load_casts_chunk_by_chunk_with_slices_and_checksums(void **state) {
    tl_load_options options = options_for(state);
    record_with_checksums();
    uint64_t seed = 100 * (uint64_t)(options.engine * 3 + options.cache);
    for (size_t round = 0; round < 24; round++) {
        static const int64_t steps[] = {1, 1, 2, 101, -1};
        tl_slice slices[TENSORS];
        tl_request requests[TENSORS];
        for (size_t i = 0; i < TENSORS; i++) {
            int64_t step = steps[random_below(&seed, TL_COUNT_OF(steps))];
            int64_t edge = (int64_t)random_below(&seed, 3);
            slices[i] = (tl_slice){random_below(&seed, 2), step > 0 ? edge : INT64_MAX,
                                   step > 0 ? INT64_MAX : edge, step};
            requests[i] = (tl_request){sizeof *requests, tl_text_of(tensors[i].name),
                                       .slices = &slices[i], .slice_count = round / 4 % 2};
        }
        options.requests = requests;
        options.request_count = TENSORS;
        options.request_size = (size_t)4096 << random_below(&seed, 10);
        tl_load_options casting = options;
        casting.dtype = targets[round % 4];
        casting.verify = round % 3 > 0;
        tl_tensors *plain = load("m", &options);
        tl_tensors *cast = load("m", &casting);
        for (size_t i = 0; i < TENSORS; i++)
            assert_cast_of(tl_tensors_get(cast, i), tl_tensors_get(plain, i), casting.dtype);
        assert_int_equal(tl_tensors_report(cast)->verified, casting.verify ? TENSORS : 0);
        tl_tensors_free(cast);
        tl_tensors_free(plain);
    }
}

static void a_conversion_casts_as_a_load_does(void **state) {
    (void)state;
    record_with_checksums();
    tl_model *model = open_model("m");
    tl_tensors *plain = load("m", NULL);
    for (size_t i = 0; i < TL_COUNT_OF(targets); i++) {
        assert_ok(tl_convert(model, "out", NULL, SAVING(.dtype = targets[i]), &error));
        tl_tensors *cast = load("out", &(tl_load_options){sizeof(tl_load_options), .verify = true});
        assert_int_equal(tl_tensors_report(cast)->verified, TENSORS);
        for (const spec *tensor = tensors; tensor->name; tensor++)
            assert_cast_of(tl_tensors_find(cast, tl_text_of(tensor->name)),
                           tl_tensors_find(plain, tl_text_of(tensor->name)), targets[i]);
        tl_tensors_free(cast);
    }
    assert_fails(tl_convert(model, "out", NULL, SAVING(.dtype = TL_DTYPE_I8), &error),
                 TL_ERROR_ARGUMENT, "F64, F32, F16 or BF16");
    tl_tensors_free(plain);
    tl_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_vector_code_agrees_with_the_portable_code),
        TEST_EVERY_WAY(a_load_casts_chunk_by_chunk_with_slices_and_checksums),
        TEST(a_conversion_casts_as_a_load_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
