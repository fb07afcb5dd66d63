/* Strides in a container, laid over the one tensor of a file, and strides in a destination. */
#include "faults.h"
#include "gpus.h"

#include "base/builder.h"
#include "format/cast.h"
#include "format/header.h"
#include "memory/device.h"
#include "model/model.h"

enum {
    RANK = 3,
    STORED = 1 << 19, /* Elements of two bytes. */
};

static void give_strides(tl_model *model, const uint64_t shape_and_strides[2 * RANK]) {
    tl_header *header = model->shards->header;
    header->has_strides = true;
    header->tensors->rank = RANK;
    header->tensors->shape = shape_and_strides;
    header->tensors->size = 2 * shape_and_strides[0] * shape_and_strides[1] * shape_and_strides[2];
}

static tl_model *open_stored(void) {
    write_model("m", (spec[]){{"t", TL_DTYPE_BF16, 1, {STORED}}, {0}}, 8);
    return open_model("m");
}

static void add_numbers(tl_builder *pickle, const uint64_t numbers[RANK]) {
    for (size_t i = 0; i < RANK; i++)
        tl_build(pickle, (tl_text){(char[]){'M', (char)numbers[i], (char)(numbers[i] >> 8)}, 3});
    tl_build_string(pickle, "\x87");
}

/* The same tensor, in PyTorch's legacy format. */
static void write_pickled(const uint64_t shape_and_strides[2 * RANK]) {
    tl_builder file = {0};
    tl_build(
        &file,
        TL_LITERAL("L119547037146038801333356L\n.I1001\n.N.}U\1tctorch._utils\n_rebuild_tensor\n"
                   "((U\7storagectorch\nBFloat16Storage\nU\1sNJ\0\0\10\0tQK\0"));
    add_numbers(&file, shape_and_strides);
    add_numbers(&file, shape_and_strides + RANK);
    tl_build(&file, TL_LITERAL("tRs.(U\1sl.\0\0\10\0\0\0\0\0"));
    for (uint64_t i = 0; i < (uint64_t)2 * STORED; i++)
        tl_build(&file, (tl_text){&(char){(char)byte_of(TL_LITERAL("t"), i)}, 1});
    write_file("m", file.data, file.size);
    free(file.data);
}

/* The dimensions in any order, each with or without a gap after its elements. */
static void choose_layout(uint64_t *dice, uint64_t shape_and_strides[2 * RANK]) {
    size_t first = random_below(dice, RANK);
    size_t turn = 1 + random_below(dice, 2);
    for (uint64_t i = 0, stride = 1 + random_below(dice, 2); i < RANK; i++) {
        size_t dimension = (first + i * turn) % RANK;
        shape_and_strides[dimension] = 1 + random_below(dice, 50);
        shape_and_strides[RANK + dimension] = stride;
        stride = stride * shape_and_strides[dimension] + 3 * random_below(dice, 2);
    }
}

static void compare(const tl_tensor *tensor, const uint64_t *strides, const tl_slice *slices) {
    const tl_tensor_info *info = tl_tensor_describe(tensor);
    size_t size = tl_dtype_bits(info->dtype) / 8;
    unsigned char *bytes = fetch(tensor);
    for (uint64_t element = 0; element < info->size / size; element++) {
        uint64_t at = 0;
        for (uint64_t i = RANK, rest = element; i-- > 0; rest /= info->shape[i])
            at += strides[i] *
                  (uint64_t)(slices[i].start + slices[i].step * (int64_t)(rest % info->shape[i]));
        unsigned char stored[2] = {byte_of(info->name, 2 * at), byte_of(info->name, 2 * at + 1)};
        unsigned char cast[4];
        tl_cast(cast, TL_DTYPE_F32, stored, TL_DTYPE_BF16, 1);
        assert_memory_equal(bytes + element * size, size == 2 ? stored : cast, size);
    }
    free(bytes);
}

static void load_random_slice(const tl_model *model, tl_load_options options,
                              const uint64_t shape[2 * RANK], uint64_t round, uint64_t *dice) {
    static const int64_t steps[] = {1, 1, 1, 2, 5, -1, -3};
    bool is_whole = round % 4 == 0;
    tl_slice slices[RANK];
    for (size_t i = 0; i < RANK; i++) {
        int64_t step = is_whole ? 1 : steps[random_below(dice, TL_COUNT_OF(steps))];
        slices[i] = (tl_slice){i, is_whole ? 0 : (int64_t)random_below(dice, shape[i]),
                               step > 0 ? INT64_MAX : INT64_MIN, step};
    }
    options.requests = &(tl_request){sizeof(tl_request), tl_text_of("t"), slices,
                                     is_whole ? 0 : RANK, .dtype = round % 3 ? 0 : TL_DTYPE_F32};
    options.request_count = 1;
    options.request_size = round % 5 ? 0 : 4 * TL_KIB;
    tl_tensors *tensors = NULL;
    assert_ok(tl_load(model, &options, &tensors, &error));
    const tl_tensor *tensor = tl_tensors_get(tensors, 0);
    if (is_whole)
        assert_memory_equal(tl_tensor_describe(tensor)->shape, shape, RANK * sizeof *shape);
    compare(tensor, shape + RANK, slices);
    tl_tensors_free(tensors);
}

static void load_random_layouts(tl_load_options options) {
    tl_model *model = open_stored();
    for (uint64_t round = 0, dice = 0; round < 40; round++) {
        uint64_t shape[2 * RANK];
        choose_layout(&dice, shape);
        give_strides(model, shape);
        load_random_slice(model, options, shape, round, &dice);
    }
    tl_model_close(model);
}

static void load_overlapping_layouts(tl_load_options options) {
    static const uint64_t layouts[][2 * RANK] = {{9, 70, 11, 0, 11, 1},
                                                 {30, 40, 5, 1, 1, 0},
                                                 {17, 31, 50, 2, 7, 10000},
                                                 {3, 2, 9000, 9000, 0, 1}};
    for (uint64_t i = 0, dice = 0; i < TL_COUNT_OF(layouts); i++) {
        write_pickled(layouts[i]);
        tl_model *model = open_model("m");
        assert_non_null(model->assembly);
        for (uint64_t round = 0; round < 12; round++)
            load_random_slice(model, options, layouts[i], round, &dice);
        tl_model_close(model);
    }
}

static void those_of_pytorch_may_overlap(void **state) {
    (void)state;
    load_overlapping_layouts((tl_load_options){.struct_size = sizeof(tl_load_options)});
}

static void those_of_pytorch_may_overlap_for_a_gpu(void **state) {
    (void)state;
    load_overlapping_layouts((tl_load_options){sizeof(tl_load_options), .device = GPU});
}

static tl_status open_and_load(const void *context, bool *right) {
    (void)context;
    tl_model *model = NULL;
    tl_tensors *tensors = NULL;
    tl_status status = tl_model_open("m", &(tl_model_options){sizeof(tl_model_options), .key = "t"},
                                     &model, &error);
    if (status == TL_OK)
        status = tl_load(model, NULL, &tensors, &error);
    if (status == TL_OK)
        *right = ((unsigned char *)tl_tensor_data(tl_tensors_get(tensors, 0)))[25] ==
                 byte_of(TL_LITERAL("t"), 1);
    tl_tensors_free(tensors);
    tl_model_close(model);
    return status;
}

static void any_call_may_fail_in_a_load_of_pytorchs_file(void **state) {
    (void)state;
    write_pickled((uint64_t[]){2, 3, 4, 0, 4, 1});
    fail_each_call_in_turn(open_and_load, NULL);
}

static void they_arrive_row_major(void **state) {
    load_random_layouts(options_for(state));
}

static void they_arrive_row_major_on_a_gpu(void **state) {
    load_random_layouts(gpu_options(state));
}

static void a_large_one_is_converted_and_compared_in_pieces(void **state) {
    (void)state;
    write_model("m", (spec[]){{"t", TL_DTYPE_BF16, 1, {3 * TL_MIB}}, {0}}, 8);
    tl_model *model = open_model("m");
    static const uint64_t shape_and_strides[] = {1025, 1, 2050, 1, 1, 1025};
    give_strides(model, shape_and_strides);
    const uint64_t *strides = shape_and_strides + RANK;
    assert_ok(tl_convert(model, "out", NULL, NULL, &error));
    tl_tensors *tensors = load("out", NULL);
    compare(tl_tensors_get(tensors, 0), strides,
            (tl_slice[]){{.step = 1}, {.step = 1}, {.step = 1}});
    tl_tensors_free(tensors);

    tl_model *converted = open_model("out");
    tl_differences *differences = NULL;
    assert_ok(tl_diff(model, converted, NULL, &differences, &error));
    assert_false(tl_differences_get(differences, 0)->differs);
    tl_differences_free(differences);
    tl_model_close(converted);
    tl_model_close(model);
}

/* Returns all of a buffer's bytes, from any device. The caller frees them. */
static unsigned char *fetch_buffer(const tl_buffer *buffer) {
    unsigned char *bytes = malloc(buffer->size);
    if (buffer->gpu)
        assert_ok(tl_copy_to_host(buffer->gpu, bytes, buffer->data, buffer->size, NULL, &error));
    else
        memcpy(bytes, buffer->data, buffer->size);
    return bytes;
}

/* What a plain load gives must lie at the strides, with nothing but zeros between. */
static void load_to_random_strides(tl_load_options options) {
    for (uint64_t round = 0, dice = 0; round < 24; round++) {
        uint64_t layout[2 * RANK];
        choose_layout(&dice, layout);
        write_model(
            "m", (spec[]){{"t", TL_DTYPE_BF16, RANK, {layout[0], 2 * layout[1], layout[2]}}, {0}},
            8);
        size_t width = round % 3 ? 2 : 4;
        tl_slice half =
            round % 2 ? (tl_slice){1, 0, (int64_t)layout[1], 1} : (tl_slice){1, -1, INT64_MIN, -2};
        tl_request request = {sizeof request, tl_text_of("t"), &half, 1,
                              .dtype = width == 4 ? TL_DTYPE_F32 : 0};
        tl_tensors *plain =
            load("m", &(tl_load_options){sizeof options, &request, .request_count = 1});
        int64_t strides[RANK];
        size_t size = 8 + width;
        for (size_t i = 0; i < RANK; i++) {
            strides[i] = (int64_t)(layout[RANK + i] * width);
            size += (layout[i] - 1) * layout[RANK + i] * width;
        }
        assert_ok(tl_buffer_allocate(options.device, size, &request.buffer, &error));
        request.buffer_offset = 8;
        request.strides = strides;
        options.requests = &request;
        options.request_count = 1;
        options.request_size = round % 5 ? 0 : 4 * TL_KIB;
        tl_tensors_free(load("m", &options));

        unsigned char *expected = calloc(size, 1);
        const unsigned char *from = tl_tensor_data(tl_tensors_get(plain, 0));
        for (uint64_t element = 0; element < layout[0] * layout[1] * layout[2]; element++) {
            uint64_t at = 0;
            for (uint64_t i = RANK, rest = element; i-- > 0; rest /= layout[i])
                at += rest % layout[i] * layout[RANK + i];
            memcpy(expected + 8 + at * width, from + element * width, width);
        }
        unsigned char *bytes = fetch_buffer(request.buffer);
        assert_true(memcmp(bytes, expected, size) == 0);
        free(bytes);
        free(expected);
        tl_buffer_release(request.buffer);
        tl_tensors_free(plain);
    }
}

static void a_destination_may_have_them(void **state) {
    load_to_random_strides(options_for(state));
}

static void a_destination_on_a_gpu_may_have_them(void **state) {
    load_to_random_strides(gpu_options(state));
}

static void two_tensors_fill_the_halves_of_a_matrix_in_few_copies(void **state) {
    (void)state;
    write_model(
        "m",
        (spec[]){{"a", TL_DTYPE_U8, 2, {300, 40000}}, {"b", TL_DTYPE_U8, 2, {300, 40000}}, {0}}, 8);
    tl_model *model = open_model("m");
    int64_t strides[] = {80000, 1};
    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        tl_buffer *matrix = NULL;
        assert_ok(tl_buffer_allocate(on_gpu ? GPU : HOST, (size_t)300 * 80000, &matrix, &error));
        tl_request requests[] = {
            {sizeof *requests, tl_text_of("a"), .buffer = matrix, .strides = strides},
            {sizeof *requests, tl_text_of("b"), .buffer = matrix, 40000, .strides = strides}};
        tl_load_options options = {sizeof options, requests, 2, .cache = TL_CACHE_BYPASS};
        assert_ok(tl_load(model, &options, NULL, &error));
        assert_true(!fake || fake->copies < 50);
        unsigned char *bytes = fetch_buffer(matrix);
        for (size_t at = 0; at < matrix->size; at += 7)
            assert_int_equal(
                bytes[at], byte_of(requests[at / 40000 % 2].name, at / 80000 * 40000 + at % 40000));
        free(bytes);

        requests[1].buffer_offset--;
        assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_ARGUMENT,
                     "\"a\" and \"b\" overlap");
        requests[1].buffer_offset += 2;
        assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_ARGUMENT, "do not fit");
        static const struct {
            int64_t strides[2];
            const char *problem;
        } wrong[] = {
            {{39999, 1}, "rows overlap"}, {{-80000, 1}, "positive"}, {{INT64_MAX, 1}, "too large"}};
        for (size_t i = 0; i < TL_COUNT_OF(wrong); i++) {
            requests[0].strides = wrong[i].strides;
            assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_ARGUMENT,
                         wrong[i].problem);
        }
        tl_buffer_release(matrix);
    }
    tl_model_close(model);
}

/* Whatever pair is accepted must share no byte. */
static void no_overlap_of_two_grids_goes_unseen(void **state) {
    (void)state;
    write_model("m", (spec[]){{"t", TL_DTYPE_U8, 2, {3, 2}}, {0}}, 8);
    tl_model *model = open_model("m");
    tl_buffer *buffer = NULL;
    assert_ok(tl_buffer_allocate(HOST, 256, &buffer, &error));
    size_t interleaved = 0;
    for (uint64_t round = 0, dice = 0; round < 3000; round++) {
        int64_t strides[2][2];
        tl_request requests[2];
        int uses[256] = {0};
        bool overlaps = false;
        for (size_t i = 0; i < 2; i++) {
            strides[i][0] = 1 + (int64_t)random_below(&dice, 9);
            strides[i][1] = 1 + (int64_t)random_below(&dice, 9);
            requests[i] = (tl_request){sizeof *requests, tl_text_of("t"), .buffer = buffer,
                                       random_below(&dice, 5), .strides = strides[i]};
            for (int64_t at = 0; at < 6; at++)
                overlaps |= uses[(int64_t)requests[i].buffer_offset + at / 2 * strides[i][0] +
                                 at % 2 * strides[i][1]]++ > 0;
        }
        tl_status status = tl_load(
            model, &(tl_load_options){sizeof(tl_load_options), requests, .request_count = 2}, NULL,
            NULL);
        assert_true(status == TL_ERROR_ARGUMENT || (status == TL_OK && !overlaps));
        interleaved += status == TL_OK;
    }
    assert_true(interleaved > 30);
    tl_buffer_release(buffer);
    tl_model_close(model);
}

static void rows_that_overlap_are_refused(void **state) {
    (void)state;
    tl_model *model = open_stored();
    static const uint64_t shape_and_strides[] = {2, 4, 4, 16, 2, 1};
    give_strides(model, shape_and_strides);
    assert_fails(tl_load(model, NULL, NULL, &error), TL_ERROR_UNSUPPORTED, "rows overlap");
    tl_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_EVERY_WAY(they_arrive_row_major),
        GPU_TEST_EVERY_WAY(they_arrive_row_major_on_a_gpu),
        TEST(those_of_pytorch_may_overlap),
        GPU_TEST(those_of_pytorch_may_overlap_for_a_gpu),
        TEST(any_call_may_fail_in_a_load_of_pytorchs_file),
        TEST(a_large_one_is_converted_and_compared_in_pieces),
        TEST_EVERY_WAY(a_destination_may_have_them),
        GPU_TEST_EVERY_WAY(a_destination_on_a_gpu_may_have_them),
        GPU_TEST(two_tensors_fill_the_halves_of_a_matrix_in_few_copies),
        TEST(no_overlap_of_two_grids_goes_unseen),
        TEST(rows_that_overlap_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
