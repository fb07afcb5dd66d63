/* Loading to a GPU. What arrives there is held against the same load to the host. */
#include "faults.h"
#include "gpus.h"

#include <fcntl.h>
#include <sys/wait.h>

#include "memory/copy_stream.h"
#include "tune/tune_cache.h"

static const spec mixed[] = {{"wide", TL_DTYPE_F32, 2, {700, 3001}},
                             {"half", TL_DTYPE_BF16, 3, {9, 130, 1100}},
                             {"eight", TL_DTYPE_F8_E4M3, 1, {3000001}},
                             BYTES("empty", 0),
                             BYTES("small", 77),
                             {"scalar", TL_DTYPE_F64, 0, {0}},
                             BYTES("large", 70 * TL_MIB + 3),
                             {0}};

static void write_cold(const char *path, const spec *tensors) {
    write_model(path, tensors, 8);
    evict(path, 0, 0);
}

static void assert_same(const tl_tensor *on_gpu, const tl_tensor *on_host) {
    size_t size = tl_tensor_describe(on_host)->size;
    assert_int_equal(tl_tensor_describe(on_gpu)->size, size);
    assert_int_equal(tl_tensor_device(on_gpu).kind, TL_DEVICE_CUDA);
    unsigned char *bytes = fetch(on_gpu);
    assert_true(memcmp(bytes, tl_tensor_data(on_host), size) == 0);
    free(bytes);
}

static tl_report compare_with_host(const char *path, tl_load_options options) {
    static char reason[512];
    tl_tensors *on_gpu = load(path, &options);
    options.device = (tl_device){0};
    options.engine = TL_ENGINE_THREADS;
    options.cache = TL_CACHE_AUTO;
    tl_tensors *on_host = load(path, &options);
    for (size_t i = 0; i < tl_tensors_count(on_host); i++) {
        assert_same(tl_tensors_get(on_gpu, i), tl_tensors_get(on_host, i));
        assert_int_equal((uintptr_t)tl_tensor_data(tl_tensors_get(on_gpu, i)) % 256, 0);
    }
    tl_report report = *tl_tensors_report(on_gpu);
    report.reason = memcpy(reason, report.reason, strlen(report.reason) + 1);
    tl_tensors_free(on_gpu);
    tl_tensors_free(on_host);
    return report;
}

static void whole_tensors_and_casts_arrive(void **state) {
    tl_load_options options = gpu_options(state);
    write_cold("m", mixed);
    tl_report report = compare_with_host("m", options);
    if (fake && options.engine == TL_ENGINE_CUFILE) {
        assert_true(report.engine == TL_ENGINE_CUFILE && report.cufile_bytes == report.read_bytes);
        assert_true((uint64_t)fake->gpu_transfer_bytes > report.bytes - TL_MIB);
    } else if (options.engine != TL_ENGINE_CUFILE) {
        assert_contains(report.reason, "staged");
    } else {
        print_message("%s: %s\n", tl_engine_name(report.engine), report.reason);
    }
    static const tl_dtype casts[] = {TL_DTYPE_F64, TL_DTYPE_F16};
    for (size_t i = 0; i < (IS_THOROUGH ? TL_COUNT_OF(casts) : 1); i++) {
        options.dtype = casts[i];
        compare_with_host("m", options);
    }
}

static void random_slices_arrive(void **state) {
    tl_load_options options = gpu_options(state);
    write_cold("m", (spec[]){mixed[0], mixed[1], mixed[4], {0}});
    static const int64_t steps[] = {1, 1, 1, 2, 7, -1, -3};
    for (uint64_t round = 0, dice = 0; round < (IS_THOROUGH ? 30 : 4); round++) {
        tl_slice slices[3][3];
        tl_request requests[3];
        for (size_t i = 0; i < 3; i++) {
            const spec *tensor = &mixed[i == 2 ? 4 : i];
            for (size_t axis = 0; axis < tensor->rank; axis++) {
                int64_t margin = (int64_t)random_below(&dice, tensor->shape[axis] / 3);
                int64_t step = steps[random_below(&dice, TL_COUNT_OF(steps))];
                slices[i][axis] = step > 0 ? (tl_slice){axis, margin, INT64_MAX, step}
                                           : (tl_slice){axis, INT64_MAX, margin, step};
            }
            requests[i] = (tl_request){sizeof *requests, tl_text_of(tensor->name), slices[i],
                                       .slice_count = random_below(&dice, tensor->rank + 1),
                                       .dtype = random_below(&dice, 3) ? 0 : TL_DTYPE_F64};
        }
        options.requests = requests;
        options.request_count = 3;
        options.request_size = round % 3 ? 0 : 64 * TL_KIB;
        compare_with_host("m", options);
    }
}

static void a_reversed_row_is_one_copy(void **state) {
    (void)state;
    need_standin();
    write_model("m", (spec[]){mixed[0], {0}}, 8);
    tl_request request = {sizeof request, tl_text_of("wide"), &(tl_slice){1, -1, INT64_MIN, -1},
                          .slice_count = 1};
    compare_with_host("m", (tl_load_options){sizeof(tl_load_options), &request, 1, .device = GPU});
    assert_in_range(fake->copies, 700, 720);
}

static void a_worker_reads_on_while_its_copies_are_in_flight(void **state) {
    (void)state;
    need_standin();
    write_many("m", "t", 20, 4 * TL_MIB, 8);
    compare_with_host("m", (tl_load_options){sizeof(tl_load_options), .engine = TL_ENGINE_THREADS,
                                             .threads = 1, .device = GPU});
    assert_true(fake->overlapping_copies >= 18);
}

static void checksums_find_damage_and_streams_keep_their_budget(void **state) {
    tl_load_options options = gpu_options(state);
    write_many("plain", "t", 20, 4 * TL_MIB, 8);
    tl_model *model = open_model("plain");
    tl_save_options saving = {.struct_size = sizeof saving, .checksum = true, .no_durable = true};
    assert_ok(tl_convert(model, "m", NULL, &saving, &error));
    tl_model_close(model);
    options.verify = true;
    assert_int_equal(compare_with_host("m", options).verified, 20);

    int file = open("m", O_WRONLY);
    assert_int_equal(pwrite(file, "damage", 6, 2 * TL_MIB), 6);
    close(file);
    model = open_model("m");
    tl_tensors *on_host = load("plain", NULL);
    tl_stream *stream = NULL;
    tl_tensor *tensor = NULL;
    options.budget = 8 * TL_MIB;
    if (fake)
        fake->most_gpu_bytes = 0;
    assert_ok(tl_stream_open(model, &options, &stream, &error));
    assert_fails(tl_stream_next(stream, &tensor, &error), TL_ERROR_DAMAGED, "\"t0\"");
    for (int i = 1; i < 20; i++) {
        assert_ok(tl_stream_next(stream, &tensor, &error));
        assert_same(tensor, tl_tensors_find(on_host, tl_tensor_describe(tensor)->name));
        tl_tensor_free(tensor);
    }
    assert_true(!fake || (uint64_t)fake->most_gpu_bytes <= options.budget);
    tl_stream_close(stream);
    tl_tensors_free(on_host);
    tl_model_close(model);
}

/* The caller queues a fill of the destination, which must not land after the load. */
static void copies_follow_the_callers_stream_and_leave_its_context(void **state) {
    tl_load_options options = gpu_options(state);
    write_cold("m", (spec[]){BYTES("a", 3 * TL_MIB), BYTES("b", 3 * TL_MIB), BYTES("c", 999), {0}});
    const tl_gpu *gpu = NULL;
    tl_copy_streams *caller = NULL;
    tl_buffer *buffers[2] = {NULL};
    assert_ok(tl_gpu_find(GPU, &gpu, &error));
    assert_ok(tl_copy_streams_follow(&caller, NULL, gpu, NULL, &error));
    for (size_t i = 0; i < 2; i++)
        assert_ok(tl_buffer_allocate(GPU, 3 * TL_MIB, &buffers[i], &error));
    tl_request requests[] = {{sizeof *requests, tl_text_of("a"), .buffer = buffers[0]},
                             {sizeof *requests, tl_text_of("b"), .buffer = buffers[1]},
                             {sizeof *requests, .name = tl_text_of("c")}};
    options = (tl_load_options){sizeof options, requests, 3, .engine = options.engine,
                                .cuda_stream = caller->streams[0]};
    tl_batch batch = tl_batch_begin(caller);
    for (int i = 0; i < (fake ? 1 : 5000); i++)
        tl_batch_clear(&batch, tl_buffer_data(buffers[0]), 3 * TL_MIB);
    tl_tensors *tensors = load("m", &options);
    tl_cuda_context current = NULL;
    assert_true(gpu->cuda->pop_context(&current) == 0 && current == gpu->context);
    gpu->cuda->push_context(current);
    assert_ok(tl_batch_end(&batch, &error));

    tl_tensors *on_host = load("m", NULL);
    for (size_t i = 0; i < 2; i++) {
        assert_same(tl_tensors_get(tensors, i), tl_tensors_get(on_host, i));
        tl_buffer_release(buffers[i]);
    }
    assert_true(has_right_bytes(tl_tensors_get(tensors, 2)));
    tl_tensors_free(tensors);
    tl_tensors_free(on_host);
    tl_copy_streams_close(caller, NULL);
}

static void memory_is_bounded_on_both_sides(void **state) {
    (void)state;
    need_standin();
    need_plain_build();
    write_many("m", "t", 300, 2 * TL_MIB + 100000, 8);
    evict("m", 0, 0);
    seam.cpus = 100;
    tl_load_options options = {.struct_size = sizeof options, .device = GPU};
    tl_tensors *tensors = load("m", &options);
    assert_true((double)fake->most_gpu_bytes < 1.02 * (double)tl_tensors_report(tensors)->bytes);
    assert_in_range(fake->most_pinned_bytes, 1, 260 * TL_MIB);
    assert_true(fake->pageable_bytes == 0 && fake->pinned_bytes == 0);
    tl_tensor *kept = tl_tensors_take(tensors, 7);
    tl_tensors_free(tensors);
    assert_in_range(fake->gpu_bytes, 1, 64 * TL_MIB);
    tl_tensor_free(kept);
}

static void a_small_tensor_keeps_no_large_one_alive(void **state) {
    (void)state;
    need_standin();
    write_model("m",
                (spec[]){BYTES("a", 8192),
                         BYTES("b", 20 * TL_MIB),
                         BYTES("c", 8192),
                         BYTES("d", 5 * TL_MIB),
                         BYTES("e", 5 * TL_MIB),
                         {0}},
                8);
    tl_load_options options = {sizeof options, .device = GPU, .budget = 1};
    tl_tensors *tensors = load("m", &options);
    long all = fake->gpu_bytes;
    tl_tensor_free(tl_tensors_take(tensors, 1));
    assert_int_equal(all - fake->gpu_bytes, 20 * TL_MIB);
    tl_tensors_free(tensors);

    tl_model *model = open_model("m");
    tl_stream *stream = NULL;
    assert_ok(tl_stream_open(model, &options, &stream, &error));
    for (int i = 0; i < 5; i++) {
        tl_tensor *tensor = NULL;
        assert_ok(tl_stream_next(stream, &tensor, &error));
        assert_int_equal(fake->gpu_bytes,
                         tl_round_up(tl_tensor_describe(tensor)->size, 2 * TL_MIB));
        tl_tensor_free(tensor);
    }
    tl_stream_close(stream);
    tl_model_close(model);
}

static void *allocate(void *left, const tl_tensor_info *tensor, void **owner) {
    tl_buffer *buffer = NULL;
    if (--*(int *)left < 0 || tl_buffer_allocate(GPU, tensor->size, &buffer, NULL) != TL_OK)
        return NULL;
    *owner = buffer;
    return tl_buffer_data(buffer);
}

static void release(void *owner) {
    tl_buffer_release(owner);
}

static void an_allocator_owns_what_it_gives(void **state) {
    tl_load_options options = gpu_options(state);
    write_many("m", "t", 50, 51200, 8);
    int left = 50;
    options.allocate = allocate;
    options.release = release;
    options.allocator_context = &left;
    tl_tensors *tensors = load("m", &options);
    tl_tensors *on_host = load("m", NULL);
    for (size_t i = 0; i < 50; i++) {
        const tl_tensor *tensor = tl_tensors_get(tensors, i);
        assert_same(tensor, tl_tensors_get(on_host, i));
        assert_ptr_equal(tl_buffer_data(tl_tensor_owner(tensor)), tl_tensor_data(tensor));
    }
    tl_tensors_free(tensors);
    tl_tensors_free(on_host);
    left = 20;
    tl_model *model = open_model("m");
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_MEMORY, "\"t20\": the allocator");
    tl_model_close(model);
}

static void wrong_devices_and_too_little_memory_are_explained(void **state) {
    (void)state;
    write_many("m", "t", 4, 4 * TL_MIB, 8);
    tl_model *model = open_model("m");
    tl_load_options options = {.struct_size = sizeof options, .device = {TL_DEVICE_CUDA, 99}};
    tl_buffer *buffer = NULL;
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_NOT_FOUND,
                 "m: cuda:99: there is no");
    assert_fails(tl_buffer_wrap(GPU, &options, 8, &buffer, &error), TL_ERROR_ARGUMENT, "not its");
    assert_fails(tl_buffer_allocate(GPU, (size_t)1 << 44, &buffer, &error), TL_ERROR_MEMORY,
                 "free");
    options.device = GPU;
    if (fake) {
        fake->memory = 9 * TL_MIB;
        assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_MEMORY, "17 MB are needed");
        assert_int_equal(seam.reads, 0);
        fake->memory = 0;
        fake->counts_none_as_free = true;
        assert_ok(tl_load(model, &options, NULL, &error));
    }
    pid_t child = fork();
    if (child == 0)
        _exit(tl_load(model, &options, NULL, &error) == TL_OK || !strstr(error.message, "fork"));
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    tl_model_close(model);
}

static void what_cufile_refuses_is_staged(void **state) {
    (void)state;
    need_standin();
    write_cold("m", (spec[]){BYTES("a", 9 * TL_MIB + 5), mixed[4], {0}});
    tl_load_options options = {sizeof options, .engine = TL_ENGINE_CUFILE, .device = GPU};
    fake->longest_transfer = 100000;
    assert_int_equal(compare_with_host("m", options).engine, TL_ENGINE_CUFILE);
    fake->longest_transfer = 0;

    static const long failures[][2] = {{-5008, 0}, {-1, 5008}, {-1, EINVAL}, {-5999, 0}};
    for (size_t i = 0; i < TL_COUNT_OF(failures); i++) {
        fake->failing_transfer = fake->transfers + 3;
        fake->transfer_result = failures[i][0];
        fake->transfer_errno = (int)failures[i][1];
        tl_report report = compare_with_host("m", options);
        assert_true(report.cufile_bytes < report.read_bytes);
        assert_contains(report.reason, i < 2 ? "support this file's storage" : "threads read");
    }
    fake->transfer_result = -1;
    fake->transfer_errno = EIO;
    tl_model *model = open_model("m");
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_IO,
                 "m: cannot read: Input/output");
    tl_model_close(model);

    fake->file_refusal = 5027;
    tl_report report = compare_with_host("m", options);
    assert_true(report.engine == TL_ENGINE_THREADS && report.cufile_bytes == 0);
    assert_contains(report.reason, "cannot register the file; threads read it; staged");
    seam.file_system = 0x794C7630;
    assert_contains(compare_with_host("m", options).reason, "overlayfs");
}

static void note_engine(void *engines, const tl_tuning *tuning) {
    *(unsigned *)engines |= 1U << tuning->engine;
    assert_contains(tuning->key, "destination=Stand-in 0");
}

static void cufile_is_used_once_it_has_won_a_search(void **state) {
    (void)state;
    need_standin();
    need_disk();
    write_cold("m", mixed);
    tl_load_options options = {.struct_size = sizeof options, .device = GPU};
    assert_int_equal(compare_with_host("m", options).cufile_bytes, 0);
    unsigned engines = 0;
    tl_tune_options search = {sizeof search, 3, .on_tuning = note_engine,
                              .tuning_context = &engines, .device = GPU};
    assert_ok(tl_tune(".", &search, &error));
    assert_true(engines >> TL_ENGINE_CUFILE & engines >> TL_ENGINE_THREADS & 1U);

    tl_file file;
    assert_ok(tl_file_open(&file, "m", 0, NULL, &error));
    seam.cpus = 1;
    tl_key key = tl_key_for(&file, tl_mount_of(file.descriptor), "Stand-in 0", 1);
    tl_file_close(&file);
    tl_tune_cache_put(NULL, &key, &(tl_best_setting){{TL_ENGINE_CUFILE, 4, TL_MIB}, 1, false}, true,
                      NULL);
    evict("m", 0, 0);
    tl_report report = compare_with_host("m", options);
    assert_true(report.tuned && report.engine == TL_ENGINE_CUFILE);
    setenv("LOCAL_WORLD_SIZE", "2", true);
    evict("m", 0, 0);
    assert_false(compare_with_host("m", options).tuned);
    unsetenv("LOCAL_WORLD_SIZE");
}

/* In the load that is large enough to pin, only every fifth call gets its turn. */
static void any_call_of_the_drivers_may_fail(void **state) {
    tl_load_options options = gpu_options(state);
    need_standin();
    write_cold("small", (spec[]){{"a", TL_DTYPE_F16, 1, {300000}}, BYTES("b", 900000), {0}});
    write_cold("large", (spec[]){BYTES("a", 64 * TL_MIB), {0}});
    for (int is_large = 0; is_large <= IS_THOROUGH; is_large++) {
        const char *path = is_large ? "large" : "small";
        options.dtype = TL_DTYPE_F32;
        options.request_size = is_large ? 16 * TL_MIB : 256 * TL_KIB;
        options.threads = 2;
        tl_model *model = open_model(path);
        tl_tensors *on_host = load(path, &(tl_load_options){sizeof options, .dtype = TL_DTYPE_F32});
        long failures = 0;
        fake->calls = 1;
        for (long call = 1, step = is_large ? 5 : 1; fake->calls >= call - step; call += step) {
            tl_tensors *tensors = NULL;
            fake->calls = 0;
            fake->failing_call = call;
            tl_status status = tl_load(model, &options, &tensors, &error);
            fake->failing_call = 0;
            failures += status != TL_OK;
            assert_contains(status == TL_OK ? "cuda:0: cannot" : error.message, "cuda:0: cannot");
            for (size_t i = 0; tensors && i < tl_tensors_count(tensors); i++)
                assert_same(tl_tensors_get(tensors, i), tl_tensors_get(on_host, i));
            tl_tensors_free(tensors);
            assert_true(fake->held == 0 && !fake->violation);
        }
        assert_true(failures >
                    (is_large ? 0 : 3)); /* A failure in cuFile only causes a fallback. */
        tl_tensors_free(on_host);
        tl_model_close(model);
    }
}

static void memory_that_cannot_be_pinned_serves_too(void **state) {
    (void)state;
    need_standin();
    write_cold("m", mixed);
    fake->refuses_pinning = true;
    compare_with_host("m", (tl_load_options){sizeof(tl_load_options), .device = GPU});
    assert_int_equal(fake->most_pinned_bytes, 0);
}

static tl_status load_to_gpu(const void *model, bool *right) {
    tl_load_options options = {sizeof options, .device = GPU, .request_size = 64 * TL_KIB,
                               .threads = 2};
    tl_status status = tl_load(model, &options, NULL, &error);
    *right = fake->held == 0;
    return status;
}

static void any_call_of_the_systems_may_fail(void **state) {
    (void)state;
    need_standin();
    write_many("m", "t", 3, 100000, 8);
    tl_model *model = open_model("m");
    fail_each_call_in_turn(load_to_gpu, model);
    tl_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST_EVERY_WAY(whole_tensors_and_casts_arrive),
        GPU_TEST_EVERY_WAY(random_slices_arrive),
        GPU_TEST(a_reversed_row_is_one_copy),
        GPU_TEST(a_worker_reads_on_while_its_copies_are_in_flight),
        GPU_TEST_EVERY_WAY(checksums_find_damage_and_streams_keep_their_budget),
        GPU_TEST_EVERY_WAY(copies_follow_the_callers_stream_and_leave_its_context),
        GPU_TEST(memory_is_bounded_on_both_sides),
        GPU_TEST(a_small_tensor_keeps_no_large_one_alive),
        GPU_TEST_EVERY_WAY(an_allocator_owns_what_it_gives),
        GPU_TEST(wrong_devices_and_too_little_memory_are_explained),
        GPU_TEST(what_cufile_refuses_is_staged),
        GPU_TEST(cufile_is_used_once_it_has_won_a_search),
        GPU_TEST_EVERY_WAY(any_call_of_the_drivers_may_fail),
        GPU_TEST(memory_that_cannot_be_pinned_serves_too),
        GPU_TEST(any_call_of_the_systems_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
