#include "faults.h"

#include <fcntl.h>

static tl_status load_at_once(const void *options, bool *right) {
    tl_model *model = NULL;
    tl_tensors *tensors = NULL;
    tl_status status = tl_model_open("m", NULL, &model, &error);
    if (status == TL_OK)
        status = tl_load(model, options, &tensors, &error);
    for (size_t i = 0; status == TL_OK && i < tl_tensors_count(tensors); i++)
        *right &= has_right_bytes(tl_tensors_get(tensors, i));
    tl_tensors_free(tensors);
    tl_model_close(model);
    return status;
}

static tl_status load_as_stream(const void *options, bool *right) {
    tl_model *model = NULL;
    tl_stream *stream = NULL;
    tl_tensor *tensor = NULL;
    tl_status status = tl_model_open("m", NULL, &model, &error);
    if (status == TL_OK)
        status = tl_stream_open(model, options, &stream, &error);
    while (status == TL_OK && (status = tl_stream_next(stream, &tensor, &error)) == TL_OK &&
           tensor) {
        *right &= has_right_bytes(tensor);
        tl_tensor_free(tensor);
    }
    tl_stream_close(stream);
    tl_model_close(model);
    return status;
}

static void write_shards(void) {
    write_model("m/1.safetensors", (spec[]){BYTES("a", 300000), BYTES("b", 3), {0}}, 8);
    write_many("m/2.safetensors", "t", 400, 500, 8); /* So small that they need staging. */
    evict("m/1.safetensors", 0, 0);
}

static void every_fault_in_a_load_is_an_error_or_harmless(void **state) {
    tl_load_options options = options_for(state);
    options.request_size = 128 * TL_KIB;
    options.threads = 2;
    write_shards();
    fail_each_call_in_turn(load_at_once, &options);
}

static void every_fault_in_a_stream_is_an_error_or_harmless(void **state) {
    tl_load_options options = options_for(state);
    options.request_size = 128 * TL_KIB;
    options.budget = 100000;
    options.only = (const char *[]){"[ab]", "t1*"};
    options.only_count = 2;
    write_shards();
    fail_each_call_in_turn(load_as_stream, &options);
}

static void every_fault_with_an_index_and_requests_is_an_error_or_harmless(void **state) {
    (void)state;
    static const char shard[] = "\x50\0\0\0\0\0\0\0{\"__metadata__\":{\"k\":\"v\"},"
                                "\"b\":[\"U8\",[0,1,1,1],[0,0]],\"z\":[\"U8\",[0],[0,0]]}       ";
    write_file("m/0", shard, 8 + 0x50);
    write_many("m/1", "a", 1, 70000, 8);
    for (char path[] = "m/2"; path[2] <= '9'; path[2]++)
        write_many(path, path + 2, 1, 8, 8);
    write_text("m/model.safetensors.index.json",
               "{\"weight_map\":{\"b\":\"0\",\"a0\":\"1\",\"20\":\"2\",\"30\":\"3\",\"40\":\"4\","
               "\"50\":\"5\",\"60\":\"6\",\"70\":\"7\",\"80\":\"8\",\"90\":\"9\"}}");
    tl_request request = {.struct_size = sizeof request,
                          .name = tl_text_of("a0"),
                          .slices = &(tl_slice){0, 0, 66000, 1},
                          .slice_count = 1};
    tl_load_options options = {
        .struct_size = sizeof options, .requests = &request, .request_count = 1};
    seam.cachestat = ENOSYS;
    seam.nowait = EOPNOTSUPP;
    fail_each_call_in_turn(load_at_once, &options);
}

static void note_finding(void *right, const tl_finding *finding) {
    *(bool *)right &= finding->topic[0] != '\0' && finding->detail[0] != '\0';
}

static tl_status consult_doctor(const void *options, bool *right) {
    (void)options;
    tl_status status = tl_doctor("m", note_finding, right, &error);
    return status == TL_OK ? tl_doctor(".", note_finding, right, &error) : status;
}

static void every_fault_in_the_doctor_is_an_error_or_a_finding(void **state) {
    (void)state;
    write_many("m", "t", 1, 8, 8);
    fail_each_call_in_turn(consult_doctor, NULL);
}

static void short_and_interrupted_reads_are_resumed(void **state) {
    tl_load_options options = options_for(state);
    write_shards();
    seam.longest_read = options.cache == TL_CACHE_KEEP ? 1001 : 8192;
    load_and_check("m", &options);
    assert_true(options.engine == TL_ENGINE_MAP || seam.reads > 100);
}

static void with_no_threads_to_be_had_a_load_fails_cleanly(void **state) {
    (void)state;
    write_many("m", "t", 4, 2 * TL_MIB, 8);
    seam.thread_start = EAGAIN;
    bool right = true;
    assert_fails(load_at_once(NULL, &right), TL_ERROR_IO, "/m: cannot start a thread");
}

static void cut_file(long number) {
    if (number == 3 && truncate("m", 1000000) != 0)
        abort();
}

static bool cut_file_at_start(void *context, uint64_t done, uint64_t total) {
    (void)context, (void)total;
    cut_file(done == 0 ? 3 : 0);
    return true;
}

static void a_file_cut_short_in_the_middle_is_an_error(void **state) {
    tl_load_options options = options_for(state);
    options.request_size = 128 * TL_KIB;
    options.budget = 2000000;
    seam.before_read = cut_file;
    options.progress = options.engine == TL_ENGINE_MAP ? cut_file_at_start : NULL;
    for (int streaming = 0; streaming <= 1; streaming++) {
        write_many("m", "t", 8, 1000000, 8);
        seam.reads = 0;
        bool right = true;
        assert_fails((streaming ? load_as_stream : load_at_once)(&options, &right),
                     TL_ERROR_CHANGED, "/m: the file was cut short");
        assert_true(right);
    }
}

static void a_file_cut_under_a_mapping_is_an_error_and_no_signal(void **state) {
    (void)state;
    write_many("m", "t", 8, TL_MIB, 8);
    tl_load_options options = {.struct_size = sizeof options, .engine = TL_ENGINE_MAP, .budget = 1};
    tl_model *model = open_model("m");
    tl_stream *stream = NULL;
    tl_tensor *tensor = NULL;
    assert_ok(tl_stream_open(model, &options, &stream, &error));
    assert_ok(tl_stream_next(stream, &tensor, &error));
    tl_tensor_free(tensor);
    cut_file(3);
    assert_fails(tl_stream_next(stream, &tensor, &error), TL_ERROR_CHANGED, "cut short");
    tl_stream_close(stream);
    tl_model_close(model);
}

static void overwrite_file(long number) {
    if (number != 3)
        return;
    usleep(20000); /* Older kernels stamp files with a coarse clock. */
    int file = open("m", O_WRONLY);
    if (pwrite(file, "new", 3, 7000000) != 3)
        abort();
    close(file);
}

static void a_file_overwritten_in_the_middle_is_an_error_and_no_mix(void **state) {
    (void)state;
    write_many("m", "t", 8, 1000000, 8);
    seam.before_read = overwrite_file;
    bool right = true;
    assert_fails(load_at_once(NULL, &right), TL_ERROR_CHANGED, "/m: the file was modified");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_EVERY_WAY(every_fault_in_a_load_is_an_error_or_harmless),
        TEST_EVERY_WAY(every_fault_in_a_stream_is_an_error_or_harmless),
        TEST(every_fault_with_an_index_and_requests_is_an_error_or_harmless),
        TEST(every_fault_in_the_doctor_is_an_error_or_a_finding),
        TEST_EVERY_WAY(short_and_interrupted_reads_are_resumed),
        TEST(with_no_threads_to_be_had_a_load_fails_cleanly),
        TEST_EVERY_WAY(a_file_cut_short_in_the_middle_is_an_error),
        TEST(a_file_cut_under_a_mapping_is_an_error_and_no_signal),
        TEST(a_file_overwritten_in_the_middle_is_an_error_and_no_mix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
