#include "fixture.h"

/* The positions that a slice takes, found the slow way. Returns how many. */
static size_t enumerate(tl_slice slice, int64_t length, uint64_t *positions) {
    int64_t step = slice.step ? slice.step : 1;
    int64_t start = slice.start < 0 ? slice.start + length : slice.start;
    int64_t stop = slice.stop < 0 ? slice.stop + length : slice.stop;
    if (step > 0 && start < 0)
        start = 0;
    if (step < 0 && start >= length)
        start = length - 1;
    size_t count = 0;
    for (int64_t at = start; at >= 0 && at < length && (step > 0 ? at < stop : at > stop);
         at += step)
        positions[count++] = (uint64_t)at;
    return count;
}

static tl_slice random_slice(uint64_t *seed, size_t dimension, uint64_t length) {
    static const int64_t steps[] = {0, 1, 1, 1, 2, 3, 37, -1, -2};
    tl_slice slice = {.dimension = dimension,
                      .step = steps[random_below(seed, TL_COUNT_OF(steps))]};
    int64_t reach = (int64_t)length + 2;
    slice.start = (int64_t)random_below(seed, 2 * (uint64_t)reach) - reach;
    slice.stop = (int64_t)random_below(seed, 2 * (uint64_t)reach) - reach;
    if (random_below(seed, 3) > 0)
        slice.start = slice.step < 0 ? INT64_MAX : INT64_MIN;
    if (random_below(seed, 2) > 0)
        slice.stop = slice.step < 0 ? INT64_MIN : INT64_MAX;
    return slice;
}

static void check_slice(const tl_tensor *tensor, const spec *whole, const tl_request *request) {
    static uint64_t positions[3][40000];
    const tl_tensor_info *info = tl_tensor_describe(tensor);
    for (size_t d = 0; d < 3; d++) {
        tl_slice slice = {d, 0, INT64_MAX, 1};
        for (size_t i = 0; i < request->slice_count; i++)
            slice = request->slices[i].dimension == d ? request->slices[i] : slice;
        assert_int_equal(info->shape[d], enumerate(slice, (int64_t)whole->shape[d], positions[d]));
    }
    uint64_t width = tl_dtype_bits(whole->dtype) / 8;
    uint64_t elements = info->shape[0] * info->shape[1] * info->shape[2];
    assert_int_equal(info->size, elements * width);
    const unsigned char *data = tl_tensor_data(tensor);
    for (uint64_t i = 0; i < elements; i++) {
        uint64_t row = positions[0][i / info->shape[2] / info->shape[1]] * whole->shape[1] +
                       positions[1][i / info->shape[2] % info->shape[1]];
        uint64_t source = row * whole->shape[2] + positions[2][i % info->shape[2]];
        if (data[i * width + i % width] != byte_of(info->name, source * width + i % width))
            fail_msg("element %llu of %s is wrong", (unsigned long long)i, whole->name);
    }
}

static void random_slices_match_a_plain_gather(void **state) {
    static const spec tensors[] = {{"a", TL_DTYPE_U8, 3, {5, 7, 11}},
                                   {"b", TL_DTYPE_F32, 3, {2, 3, 40000}},
                                   {"c", TL_DTYPE_F16, 3, {40, 9, 700}},
                                   {"d", TL_DTYPE_F64, 3, {300, 1, 50}},
                                   {0}};
    tl_load_options options = options_for(state);
    write_model("m", tensors, 8);
    uint64_t seed = 1000 * (uint64_t)(options.engine * 3 + options.cache);
    for (int round = 0; round < 60; round++) {
        tl_slice slices[4][3];
        tl_request requests[4];
        for (size_t i = 0; i < 4; i++) {
            requests[i] = (tl_request){.struct_size = sizeof *requests,
                                       .name = tl_text_of(tensors[i].name),
                                       .slices = slices[i]};
            for (size_t d = 0; d < 3; d++) {
                if (random_below(&seed, 2))
                    slices[i][requests[i].slice_count++] =
                        random_slice(&seed, d, tensors[i].shape[d]);
            }
        }
        options.requests = requests;
        options.request_count = 4;
        options.request_size = (size_t)4096 << random_below(&seed, 10);
        tl_tensors *loaded = load("m", &options);
        for (size_t i = 0; i < 4; i++)
            check_slice(tl_tensors_get(loaded, i), &tensors[i], &requests[i]);
        tl_tensors_free(loaded);
    }
}

static tl_status load_slices(tl_load_options options, const tl_slice *slices, size_t count,
                             tl_tensors **tensors) {
    options.struct_size = sizeof options;
    options.requests = &(tl_request){.struct_size = sizeof(tl_request),
                                     .name = tl_text_of("w"),
                                     .slices = slices,
                                     .slice_count = count};
    options.request_count = 1;
    tl_model *model = open_model("m");
    tl_status status = tl_load(model, &options, tensors, &error);
    tl_model_close(model);
    return status;
}

/* Returns the size of one slice of the tensor "w". */
static uint64_t size_of_slice(tl_slice slice) {
    tl_tensors *tensors = NULL;
    assert_ok(load_slices((tl_load_options){0}, &slice, 1, &tensors));
    uint64_t size = tl_tensor_describe(tl_tensors_get(tensors, 0))->size;
    tl_tensors_free(tensors);
    return size;
}

static void backward_and_empty_ranges_are_empty_as_in_numpy(void **state) {
    (void)state;
    write_model("m", (spec[]){BYTES("w", 5), {0}}, 8);
    assert_int_equal(size_of_slice((tl_slice){0, 3, 1, 1}), 0);
    assert_int_equal(size_of_slice((tl_slice){0, 0, 0, 2}), 0);
    assert_int_equal(size_of_slice((tl_slice){0, 5, 5, 1}), 0);
    assert_int_equal(size_of_slice((tl_slice){0, 2, 99, 1}), 3);
    assert_int_equal(size_of_slice((tl_slice){0, 0, 5, INT64_MAX}), 1);
    assert_int_equal(size_of_slice((tl_slice){0, INT64_MAX, INT64_MIN, INT64_MIN}), 1);
}

static void a_slice_of_rows_reads_about_its_own_bytes(void **state) {
    tl_load_options options = options_for(state);
    need_disk();
    write_model("m", (spec[]){{"w", TL_DTYPE_F16, 2, {1024, 32768}}, {0}}, 8);
    static const tl_slice rows[] = {{0, 256, 384, 1}, {0, 0, 1024, 16}};
    for (size_t i = 0; i < TL_COUNT_OF(rows); i++) {
        evict("m", 0, 0);
        tl_tensors *tensors = NULL;
        assert_ok(load_slices(options, &rows[i], 1, &tensors));
        const tl_report *report = tl_tensors_report(tensors);
        assert_in_range(report->read_bytes, report->bytes, report->bytes * 11 / 10);
        size_t edges = options.engine == TL_ENGINE_MAP ? 4 * TL_MIB : 0; /* Whole huge pages. */
        assert_in_range(cached_bytes("m"), 0, report->bytes * 11 / 10 + edges);
        tl_tensors_free(tensors);
    }
}

static void a_slice_of_columns_takes_few_reads(void **state) {
    tl_load_options options = options_for(state);
    write_model("m", (spec[]){{"w", TL_DTYPE_F16, 2, {2048, 4096}}, {0}}, 8);
    assert_ok(load_slices(options, &(tl_slice){1, 512, 1024, 1}, 1, NULL));
    assert_in_range(seam.reads, 8, 9);
}

static void sub_byte_slices_must_fall_on_bytes(void **state) {
    (void)state;
    write_model("m", (spec[]){{"w", TL_DTYPE_F4, 2, {4, 6}}, {0}}, 8);
    tl_tensors *tensors = NULL;
    assert_ok(load_slices((tl_load_options){0}, &(tl_slice){1, 2, 4, 1}, 1, &tensors));
    const unsigned char *data = tl_tensor_data(tl_tensors_get(tensors, 0));
    for (uint64_t row = 0; row < 4; row++)
        assert_int_equal(data[row], byte_of(tl_text_of("w"), row * 3 + 1));
    tl_tensors_free(tensors);
    static const tl_slice between[] = {
        {1, 1, 3, 1}, {1, 0, 3, 1}, {1, 0, 6, 2}, {1, 5, INT64_MIN, -1}};
    for (size_t i = 0; i < TL_COUNT_OF(between); i++)
        assert_fails(load_slices((tl_load_options){0}, &between[i], 1, NULL), TL_ERROR_ARGUMENT,
                     "tensor \"w\": a slice of F4 must start and end on whole bytes");
}

static void a_dimension_must_exist_and_be_sliced_once(void **state) {
    (void)state;
    write_model("m", (spec[]){BYTES("w", 5), {0}}, 8);
    static const tl_slice slices[] = {{0, 0, 1, 1}, {0, 1, 2, 1}, {1, 0, 1, 1}};
    assert_fails(load_slices((tl_load_options){0}, slices, 2, NULL), TL_ERROR_ARGUMENT, "twice");
    assert_fails(load_slices((tl_load_options){0}, slices + 2, 1, NULL), TL_ERROR_ARGUMENT,
                 "no dimension 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_EVERY_WAY(random_slices_match_a_plain_gather),
        TEST(backward_and_empty_ranges_are_empty_as_in_numpy),
        TEST_EVERY_WAY(a_slice_of_rows_reads_about_its_own_bytes),
        TEST_EVERY_WAY(a_slice_of_columns_takes_few_reads),
        TEST(sub_byte_slices_must_fall_on_bytes),
        TEST(a_dimension_must_exist_and_be_sliced_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
