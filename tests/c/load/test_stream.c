#include "fixture.h"

#include <sys/syscall.h>
#include <sys/wait.h>

static tl_stream *open_stream(const char *path, const tl_load_options *options) {
    tl_model *model = open_model(path);
    tl_stream *stream = NULL;
    assert_ok(tl_stream_open(model, options, &stream, &error));
    tl_model_close(model);
    return stream;
}

static tl_tensor *next(tl_stream *stream) {
    tl_tensor *tensor = NULL;
    assert_ok(tl_stream_next(stream, &tensor, &error));
    assert_true(!tensor || has_right_bytes(tensor));
    return tensor;
}

static void reads_ahead_up_to_the_budget_and_no_further(void **state) {
    tl_load_options options = options_for(state);
    write_many("m", "t", 12, TL_MIB, 8);
    options.budget = 4 * TL_MIB;
    tl_stream *stream = open_stream("m", &options);
    tl_tensor_free(next(stream));
    for (int wait = 0; wait < 20000 && tl_stream_report(stream)->bytes < options.budget; wait++)
        usleep(1000);
    usleep(20000);
    assert_int_equal(tl_stream_report(stream)->bytes, options.budget);

    size_t count = 1;
    for (tl_tensor *tensor = NULL; (tensor = next(stream)); count++) {
        assert_in_range(tl_stream_report(stream)->bytes - count * TL_MIB, TL_MIB, options.budget);
        tl_tensor_free(tensor);
    }
    assert_int_equal(count, 12);
    assert_null(next(stream));
    tl_stream_close(stream);
}

static void follows_the_order_asked_even_when_tensors_exceed_the_budget(void **state) {
    tl_load_options options = options_for(state);
    write_model("m/1.safetensors", (spec[]){BYTES("a", 5000000), BYTES("b", 0), BYTES("c", 7), {0}},
                8);
    write_model("m/2.safetensors", (spec[]){BYTES("d", 3000000), BYTES("e", 0), {0}}, 8);
    static const char *const order[] = {"e", "c", "d", "a", "c", "b"};
    tl_request requests[TL_COUNT_OF(order)];
    for (size_t i = 0; i < TL_COUNT_OF(order); i++)
        requests[i] = (tl_request){.struct_size = sizeof *requests, .name = tl_text_of(order[i])};
    options.requests = requests;
    options.request_count = TL_COUNT_OF(order);
    options.budget = 1;
    tl_stream *stream = open_stream("m", &options);
    for (size_t i = 0; i < TL_COUNT_OF(order); i++) {
        tl_tensor *tensor = next(stream);
        assert_string_equal(tl_tensor_describe(tensor)->name.data, order[i]);
        tl_tensor_free(tensor);
    }
    assert_null(next(stream));
    tl_stream_close(stream);
}

static void tensors_that_are_held_are_never_reused(void **state) {
    tl_load_options options = options_for(state);
    write_many("m", "t", 300, 30001, 8);
    options.budget = 200000;
    tl_stream *stream = open_stream("m", &options);
    tl_tensor *held[100];
    for (size_t i = 0; i < TL_COUNT_OF(held); i++) {
        held[i] = next(stream);
        tl_tensor_free(next(stream));
    }
    tl_stream_close(stream); /* With a third still to come. */
    for (size_t i = 0; i < TL_COUNT_OF(held); i++) {
        assert_true(has_right_bytes(held[i]));
        tl_tensor_free(held[i]);
    }
}

static void small_tensors_are_read_in_batches(void **state) {
    (void)state;
    write_many("m", "t", 4000, 4000, 8);
    tl_stream *stream = open_stream(
        "m", &(tl_load_options){.struct_size = sizeof(tl_load_options), .budget = 2000000});
    for (tl_tensor *tensor = NULL; (tensor = next(stream));)
        tl_tensor_free(tensor);
    tl_stream_close(stream);
    assert_in_range(seam.reads, 8, 32);
}

static bool stop_halfway(void *context, uint64_t done, uint64_t total) {
    (void)context;
    return done < total / 2;
}

static void a_cancelled_stream_stays_cancelled(void **state) {
    tl_load_options options = options_for(state);
    write_many("m", "t", 16, TL_MIB, 8);
    options.budget = 2 * TL_MIB;
    options.progress = stop_halfway;
    tl_stream *stream = open_stream("m", &options);
    tl_tensor *tensor = NULL;
    size_t count = 0;
    for (; tl_stream_next(stream, &tensor, NULL) == TL_OK && tensor; count++)
        tl_tensor_free(tensor);
    assert_in_range(count, 6, 8);
    assert_fails(tl_stream_next(stream, &tensor, &error), TL_ERROR_CANCELLED, "cancelled");
    assert_null(tensor);
    tl_stream_close(stream);
}

static void a_forked_child_gets_an_error_and_not_a_hang(void **state) {
    (void)state;
    write_many("m", "t", 8, TL_MIB, 8);
    tl_stream *stream = open_stream("m", NULL);
    pid_t child = fork();
    if (child == 0) {
        tl_tensor *tensor = NULL;
        tl_status status = tl_stream_next(stream, &tensor, NULL);
        tl_stream_close(stream);
        /* ThreadSanitizer's _exit would report the parent's threads as leaked. */
        syscall(SYS_exit_group, status == TL_ERROR_ARGUMENT ? 0 : 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    tl_tensor_free(next(stream));
    tl_stream_close(stream);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_EVERY_WAY(reads_ahead_up_to_the_budget_and_no_further),
        TEST_EVERY_WAY(follows_the_order_asked_even_when_tensors_exceed_the_budget),
        TEST_EVERY_WAY(tensors_that_are_held_are_never_reused),
        TEST(small_tensors_are_read_in_batches),
        TEST_EVERY_WAY(a_cancelled_stream_stays_cancelled),
        TEST(a_forked_child_gets_an_error_and_not_a_hang),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
