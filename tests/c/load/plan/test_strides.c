/* Tensors that a container stores with strides. Each is laid over the one tensor of a file. */
#include "gpus.h"

#include "format/cast.h"
#include "format/header.h"
#include "model/model.h"

enum {
    RANK = 3,
    STORED = 1 << 19, /* Elements of two bytes. */
};

static const uint64_t *give_strides(tl_model *model, const uint64_t shape_and_strides[2 * RANK]) {
    tl_header *header = model->shards->header;
    header->has_strides = true;
    header->tensors->rank = RANK;
    header->tensors->shape = shape_and_strides;
    header->tensors->size = 2 * shape_and_strides[0] * shape_and_strides[1] * shape_and_strides[2];
    return tl_header_strides(header, header->tensors);
}

static tl_model *open_stored(void) {
    write_model("m", (spec[]){{"t", TL_DTYPE_BF16, 1, {STORED}}, {0}}, 8);
    return open_model("m");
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

static void load_random_layouts(tl_load_options options) {
    tl_model *model = open_stored();
    static const int64_t steps[] = {1, 1, 1, 2, 5, -1, -3};
    for (uint64_t round = 0, dice = 0; round < 40; round++) {
        uint64_t shape[2 * RANK];
        choose_layout(&dice, shape);
        const uint64_t *strides = give_strides(model, shape);
        bool is_whole = round % 4 == 0;
        tl_slice slices[RANK];
        for (size_t i = 0; i < RANK; i++) {
            int64_t step = is_whole ? 1 : steps[random_below(&dice, TL_COUNT_OF(steps))];
            slices[i] = (tl_slice){i, is_whole ? 0 : (int64_t)random_below(&dice, shape[i]),
                                   step > 0 ? INT64_MAX : INT64_MIN, step};
        }
        options.requests =
            &(tl_request){sizeof(tl_request), tl_text_of("t"), slices, is_whole ? 0 : RANK,
                          .dtype = round % 3 ? 0 : TL_DTYPE_F32};
        options.request_count = 1;
        options.request_size = round % 5 ? 0 : 4 * TL_KIB;
        tl_tensors *tensors = NULL;
        assert_ok(tl_load(model, &options, &tensors, &error));
        const tl_tensor *tensor = tl_tensors_get(tensors, 0);
        if (is_whole)
            assert_memory_equal(tl_tensor_describe(tensor)->shape, shape, RANK * sizeof *shape);
        compare(tensor, strides, slices);
        tl_tensors_free(tensors);
    }
    tl_model_close(model);
}

static void they_arrive_row_major(void **state) {
    load_random_layouts(options_for(state));
}

static void they_arrive_row_major_on_a_gpu(void **state) {
    load_random_layouts(gpu_options(state));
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
        TEST(rows_that_overlap_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
