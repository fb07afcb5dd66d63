#include "fixture.h"

#include <inttypes.h>
#include <malloc.h>

#include "load/pieces.h"
#include "model/model.h"

static bool note_progress(void *context, uint64_t done, uint64_t total) {
    uint64_t *last = context;
    assert_true(done >= last[0] && done <= total && (last[1] == 0 || last[1] == total));
    last[0] = done;
    last[1] = total;
    return true;
}

static void many_plans_make_one_stream_with_one_progress(void **state) {
    (void)state;
    write_many("m", "t", 40000, 50, 8);
    tl_model *model = open_model("m");
    uint64_t last[2] = {0};
    tl_load_options options = {sizeof options, .progress = note_progress, .progress_context = last};
    tl_piece_stream *stream = NULL;
    assert_ok(tl_piece_stream_open(model, model->tensors, 40000, NULL, options, &stream, &error));
    for (size_t i = 0; i <= 40000; i++) {
        tl_tensor *piece = NULL;
        assert_ok(tl_piece_stream_next(stream, &piece, &error));
        assert_true(i == 40000
                        ? !piece
                        : tl_tensor_describe(piece) == model->tensors[i] && has_right_bytes(piece));
        tl_tensor_free(piece);
    }
    assert_int_equal(last[0], 40000 * 50);
    assert_int_equal(last[1], 40000 * 50);
    tl_piece_stream_close(stream);
    tl_model_close(model);
}

static size_t heap_size(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void memory_does_not_grow_with_a_tensors_size(void **state) {
    (void)state;
    need_plain_build();
    uint64_t size = TL_MIB * TL_MIB;
    char file[256] = {0};
    int length = snprintf(file + 8, sizeof file - 8,
                          "{\"t\":{\"dtype\":\"U8\",\"shape\":[%" PRIu64
                          "],\"data_offsets\":[0,%" PRIu64 "]}}",
                          size, size);
    file[0] = (char)length;
    write_file("m", file, 8 + (size_t)length);
    assert_int_equal(truncate("m", (off_t)size + 8 + length), 0);

    tl_model *model = open_model("m");
    size_t before = heap_size();
    tl_load_options options = {sizeof options, .budget = 8 * TL_MIB};
    tl_piece_stream *stream = NULL;
    assert_ok(tl_piece_stream_open(model, model->tensors, 1, NULL, options, &stream, &error));
    tl_tensor *piece = NULL;
    assert_ok(tl_piece_stream_next(stream, &piece, &error));
    assert_int_equal(tl_tensor_describe(piece)->size, TL_PIECE_ELEMENTS);
    assert_in_range(heap_size() - before, 0, 32 * TL_MIB);
    tl_tensor_free(piece);
    tl_piece_stream_close(stream);
    tl_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(many_plans_make_one_stream_with_one_progress),
        TEST(memory_does_not_grow_with_a_tensors_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
