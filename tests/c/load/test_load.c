#include "fixture.h"

#include <pthread.h>
#include <sys/wait.h>

static const spec mixed[] = {
    BYTES("odd", 2),
    {"large", TL_DTYPE_F32, 2, {1024, 1500}},
    {"empty", TL_DTYPE_F32, 2, {0, 4}},
    {"scalar", TL_DTYPE_F64, 0, {0}},
    BYTES("a[0]", 70001),
    {"packed", TL_DTYPE_F4, 2, {512, 1024}},
    {"last", TL_DTYPE_BF16, 1, {600000}},
    {0},
};

static void loads_the_right_bytes_wherever_the_data_starts(void **state) {
    tl_load_options options = options_for(state);
    static const size_t skews[] = {0, 4094, 8, 62, 510, 1001};
    for (size_t i = 0; i < TL_COUNT_OF(skews); i++) {
        write_model("m", mixed, skews[i]);
        if (i % 2)
            evict("m", 0, 0);
        options.request_size = i < 4 ? 0 : 64 * TL_KIB;
        tl_report report = load_and_check("m", &options);
        assert_true(options.engine == TL_ENGINE_AUTO || report.engine == options.engine);
        assert_int_equal(seam.file_mappings > 0, options.engine == TL_ENGINE_MAP);
    }
}

static void loads_many_small_tensors_in_few_reads(void **state) {
    tl_load_options options = options_for(state);
    static const size_t sizes[] = {1, 100, 1030, 4096, 20000};
    for (size_t i = 0; i < TL_COUNT_OF(sizes); i++) {
        write_many("m", "t", 1500, sizes[i], 8);
        seam.reads = 0;
        tl_report report = load_and_check("m", &options);
        /* cuFile takes the edges of a read in calls of their own. */
        size_t calls = options.engine == TL_ENGINE_CUFILE ? 3 : 1;
        assert_in_range(seam.reads, 0, calls * (report.bytes / (2 * TL_MIB) + 2));
    }
}

static void tensors_are_aligned_whatever_the_file(void **state) {
    tl_load_options options = options_for(state);
    write_model("m", mixed, 0); /* So the F32 tensor lies 2 bytes into a page. */
    static const size_t alignments[] = {0, 1, 64, 4096};
    for (size_t i = 0; i < TL_COUNT_OF(alignments); i++) {
        options.alignment = alignments[i];
        size_t least = alignments[i] ? alignments[i] : options.engine == TL_ENGINE_MAP ? 1 : 64;
        tl_tensors *tensors = load("m", &options);
        for (size_t k = 0; k < tl_tensors_count(tensors); k++) {
            const tl_tensor *tensor = tl_tensors_get(tensors, k);
            size_t element = tl_dtype_bits(tl_tensor_describe(tensor)->dtype) / 8;
            assert_int_equal((uintptr_t)tl_tensor_data(tensor) % tl_max(least, element), 0);
            assert_true(has_right_bytes(tensor));
        }
        tl_tensors_free(tensors);
    }
}

static void tensors_own_their_memory(void **state) {
    tl_load_options options = options_for(state);
    write_model("m", mixed, 2);
    tl_request twice[] = {{.struct_size = sizeof *twice, .name = tl_text_of("last")},
                          {.struct_size = sizeof *twice, .name = tl_text_of("last")}};
    options.requests = twice;
    options.request_count = 2;
    tl_tensors *tensors = load("m", &options);
    tl_tensor *kept = tl_tensors_take(tensors, 1);
    assert_null(tl_tensors_take(tensors, 1));
    memset(tl_tensor_data(tl_tensors_get(tensors, 0)), 0xEE, 1200000);
    tl_tensors_free(tensors);
    load_and_check("m", &options); /* The write did not reach the file either. */
    assert_true(has_right_bytes(kept));
    assert_string_equal(tl_tensor_describe(kept)->name.data, "last");
    tl_tensor_free(kept);
}

static void loads_a_chosen_set_in_the_order_asked(void **state) {
    tl_load_options options = options_for(state);
    write_model("m", mixed, 8);
    tl_request requests[] = {{.struct_size = sizeof *requests, .name = tl_text_of("scalar")},
                             {.struct_size = sizeof *requests, .name = tl_text_of("odd")}};
    options.requests = requests;
    options.request_count = 2;
    tl_tensors *tensors = load("m", &options);
    assert_int_equal(tl_tensors_count(tensors), 2);
    assert_ptr_equal(tl_tensors_find(tensors, tl_text_of("odd")), tl_tensors_get(tensors, 1));
    assert_null(tl_tensors_find(tensors, tl_text_of("large")));
    assert_in_range(tl_tensors_report(tensors)->read_bytes, 10, 2 * 4096);
    tl_tensors_free(tensors);
    options.request_count = 0;
    assert_int_equal(load_and_check("m", &options).bytes, 0);
}

static void patterns_choose_by_name(void **state) {
    (void)state;
    write_model("m", mixed, 8);
    tl_load_options options = {.struct_size = sizeof options,
                               .only = (const char *[]){"*d", "o??", "a[0]", "none*"},
                               .only_count = 3};
    assert_int_equal(load_and_check("m", &options).bytes, 2 + 262144 + 70001);
    options.only_count = 4;
    tl_model *model = open_model("m");
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_NOT_FOUND,
                 "/m: no tensor matches \"none*\"");
    tl_model_close(model);
}

static void fills_the_callers_memory_and_not_a_byte_more(void **state) {
    tl_load_options options = options_for(state);
    write_model("m", mixed, 4094);
    const size_t size = 1024 * 1500 * 4;
    const size_t room = size + 4 * 4096;
    unsigned char *memory = aligned_alloc(4096, room);
    tl_request request = {.struct_size = sizeof request, .name = tl_text_of("large")};
    assert_ok(tl_buffer_wrap(HOST, memory, room, &request.buffer, &error));
    options.requests = &request;
    options.request_count = 1;
    static const size_t offsets[] = {4096, 4097, 8191, 512};
    for (size_t i = 0; i < TL_COUNT_OF(offsets); i++) {
        memset(memory, 0xAA, room);
        request.buffer_offset = offsets[i];
        load_and_check("m", &options);
        assert_int_equal(memory[request.buffer_offset + 5], byte_of(request.name, 5));
        for (size_t at = 0; at < room - size; at++)
            assert_int_equal(memory[at < request.buffer_offset ? at : at + size], 0xAA);
    }
    tl_buffer_release(request.buffer);
    free(memory);
}

static void an_allocated_buffer_lives_as_long_as_its_tensors(void **state) {
    (void)state;
    write_model("m", mixed, 8);
    tl_request request = {
        .struct_size = sizeof request, .name = tl_text_of("a[0]"), .buffer_offset = 10};
    tl_load_options options = {
        .struct_size = sizeof options, .requests = &request, .request_count = 1};
    assert_ok(tl_buffer_allocate(HOST, 70011, &request.buffer, &error));
    tl_tensors *tensors = load("m", &options);
    assert_ptr_equal(tl_tensor_data(tl_tensors_get(tensors, 0)),
                     (char *)tl_buffer_data(request.buffer) + 10);

    tl_model *model = open_model("m");
    request.buffer_offset = 11;
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_ARGUMENT, "do not fit");
    request.buffer_offset = SIZE_MAX;
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_ARGUMENT, "do not fit");
    tl_request pair[] = {
        {sizeof request, tl_text_of("a[0]"), .buffer = request.buffer},
        {sizeof request, tl_text_of("a[0]"), .buffer = request.buffer, .buffer_offset = 9}};
    options.requests = pair;
    options.request_count = 2;
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_ARGUMENT, "overlap");
    tl_model_close(model);

    tl_buffer_release(request.buffer);
    assert_true(has_right_bytes(tl_tensors_get(tensors, 0)));
    tl_tensors_free(tensors);
}

static void wrong_options_are_refused(void **state) {
    (void)state;
    write_model("m", mixed, 8);
    tl_model *model = open_model("m");
    tl_load_options wrong[] = {
        {.engine = 99},
        {.cache = 99},
        {.engine = TL_ENGINE_MAP, .cache = TL_CACHE_BYPASS},
        {.alignment = 48},
        {.alignment = 8192},
        {.threads = 5000},
        {.request_size = 1},
        {.request_count = 1},
        {.only_count = 1},
    };
    for (size_t i = 0; i < TL_COUNT_OF(wrong); i++) {
        wrong[i].struct_size = sizeof *wrong;
        assert_fails(tl_load(model, &wrong[i], NULL, &error), TL_ERROR_ARGUMENT, "");
        assert_int_equal(tl_load(model, &wrong[i], NULL, NULL), TL_ERROR_ARGUMENT);
    }
    tl_request request = {.struct_size = sizeof request, .name = tl_text_of("absent")};
    tl_load_options options = {
        .struct_size = sizeof options, .requests = &request, .request_count = 1};
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_NOT_FOUND,
                 "no tensor \"absent\"");
    tl_model_close(model);
}

typedef struct listener {
    pthread_t thread;
    uint64_t done;
    uint64_t total;
    long calls;
    long cancel_at; /* The number of the call. */
} listener;

static bool listen_to(void *context, uint64_t done, uint64_t total) {
    listener *listener = context;
    assert_true(pthread_equal(listener->thread, pthread_self()));
    assert_in_range(done, listener->done, listener->calls == 0 ? 0 : total);
    listener->done = done;
    listener->total = total;
    return ++listener->calls != listener->cancel_at;
}

static void progress_runs_from_nothing_to_everything(void **state) {
    tl_load_options options = options_for(state);
    write_model("m", mixed, 8);
    listener listener = {.thread = pthread_self()};
    options.progress = listen_to;
    options.progress_context = &listener;
    uint64_t bytes = load_and_check("m", &options).bytes;
    assert_int_equal(listener.done, bytes);
    assert_int_equal(listener.total, bytes);
}

static void dawdle(long number) {
    (void)number;
    usleep(2000);
}

static void a_cancelled_load_stops_writing_before_it_returns(void **state) {
    tl_load_options options = options_for(state);
    const size_t size = 16 * TL_MIB;
    write_many("m", "t", 1, size, 8);
    tl_model *model = open_model("m");
    tl_request request = {.struct_size = sizeof request, .name = tl_text_of("t0")};
    assert_ok(tl_buffer_allocate(HOST, size, &request.buffer, &error));
    listener listener = {.thread = pthread_self(), .cancel_at = 2};
    options = (tl_load_options){options.struct_size,
                                &request,
                                1,
                                .engine = options.engine,
                                .cache = options.cache,
                                .progress = listen_to,
                                .progress_context = &listener,
                                .threads = 2,
                                .request_size = 16384};
    seam.before_read = dawdle;
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_CANCELLED, "cancelled");
    assert_int_equal(listener.calls, 2);
    assert_in_range(seam.reads, 1, size / 16384 - 1);

    unsigned char *memory = memset(tl_buffer_data(request.buffer), 0, size);
    usleep(20000);
    assert_true(memory[0] == 0 && memcmp(memory, memory + 1, size - 1) == 0);
    tl_buffer_release(request.buffer);
    tl_model_close(model);
}

static void *load_whole(void *model) {
    tl_tensors *tensors = NULL;
    bool right = tl_load(model, NULL, &tensors, NULL) == TL_OK;
    for (size_t i = 0; right && i < tl_tensors_count(tensors); i++)
        right = has_right_bytes(tl_tensors_get(tensors, i));
    tl_tensors_free(tensors);
    return right ? model : NULL;
}

static void one_model_serves_many_threads_and_a_forked_child(void **state) {
    (void)state;
    write_model("m", mixed, 8);
    evict("m", 0, 0);
    tl_model *model = open_model("m");
    pthread_t threads[6];
    for (size_t i = 0; i < TL_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, load_whole, model), 0);
    for (size_t i = 0; i < TL_COUNT_OF(threads); i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    pid_t child = fork();
    if (child == 0)
        _exit(load_whole(model) ? 0 : 1);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    tl_model_close(model);
}

static void a_missing_tensor_is_safe_to_ask_about_and_a_status_has_a_name(void **state) {
    (void)state;
    write_many("m", "t", 1, 8, 0);
    tl_tensors *tensors = load("m", NULL);
    const tl_tensor *missing = tl_tensors_find(tensors, tl_text_of("none"));
    assert_null(tl_tensor_data(missing));
    assert_null(tl_tensor_describe(missing));
    assert_null(tl_tensor_owner(missing));
    assert_int_equal(tl_tensor_device(missing).kind, TL_DEVICE_CPU);
    tl_tensors_free(tensors);
    assert_int_equal(tl_tensors_count(NULL), 0);
    assert_null(tl_tensors_find(NULL, tl_text_of("none")));
    assert_null(tl_tensors_take(NULL, 0));
    assert_null(tl_tensors_report(NULL));
    assert_string_equal(tl_status_name(TL_ERROR_NOT_FOUND), "not_found");
    for (int status = -1; status <= TL_ERROR_CONFLICT + 1; status++)
        assert_int_equal(strcmp(tl_status_name((tl_status)status), "unknown") == 0,
                         status < TL_OK || status > TL_ERROR_CONFLICT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_EVERY_WAY(loads_the_right_bytes_wherever_the_data_starts),
        TEST_EVERY_WAY(loads_many_small_tensors_in_few_reads),
        TEST_EVERY_WAY(tensors_are_aligned_whatever_the_file),
        TEST_EVERY_WAY(tensors_own_their_memory),
        TEST_EVERY_WAY(loads_a_chosen_set_in_the_order_asked),
        TEST(patterns_choose_by_name),
        TEST_EVERY_WAY(fills_the_callers_memory_and_not_a_byte_more),
        TEST(an_allocated_buffer_lives_as_long_as_its_tensors),
        TEST(wrong_options_are_refused),
        TEST(a_missing_tensor_is_safe_to_ask_about_and_a_status_has_a_name),
        TEST_EVERY_WAY(progress_runs_from_nothing_to_everything),
        TEST_EVERY_WAY(a_cancelled_load_stops_writing_before_it_returns),
        TEST(one_model_serves_many_threads_and_a_forked_child),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
