/* Saving from a GPU, raw transfers, and the traps of cuFile. */
#include "gpus.h"

#include <sys/stat.h>

#include "driver/cufile_checks.h"
#include "memory/copy_stream.h"

static const spec mixed[] = {{"wide", TL_DTYPE_F32, 2, {700, 3001}},
                             {"double", TL_DTYPE_F64, 1, {1500001}},
                             BYTES("empty", 0),
                             BYTES("small", 77),
                             BYTES("stays", 5000),
                             BYTES("large", 50 * TL_MIB + 3),
                             {0}};

enum {
    COUNT = TL_COUNT_OF(mixed) - 1
};

typedef struct source {
    tl_tensors *on_host;
    tl_tensors *on_gpu;
    tl_input expected[COUNT];
    tl_input inputs[COUNT];
} source;

static tl_input input_of(const tl_tensor *tensor) {
    const tl_tensor_info *info = tl_tensor_describe(tensor);
    return (tl_input){sizeof(tl_input),
                      info->name,
                      info->dtype,
                      info->rank,
                      info->shape,
                      tl_tensor_data(tensor),
                      .device = tl_tensor_device(tensor)};
}

static source open_source(void) {
    write_model("m", mixed, 8);
    source source = {load("m", NULL),
                     .on_gpu =
                         load("m", &(tl_load_options){sizeof(tl_load_options), .device = GPU})};
    for (size_t i = 0; i < COUNT; i++) {
        source.expected[i] = input_of(tl_tensors_get(source.on_host, i));
        source.inputs[i] = input_of(tl_tensors_get(i == 4 ? source.on_host : source.on_gpu, i));
    }
    return source;
}

static void close_source(source *source) {
    tl_tensors_free(source->on_host);
    tl_tensors_free(source->on_gpu);
}

static bool are_same_files(const char *first, const char *second) {
    static char bytes[2][65536];
    FILE *files[] = {fopen(first, "rb"), fopen(second, "rb")};
    bool same = true;
    for (size_t size = 1; same && size > 0;) {
        size = fread(bytes[0], 1, sizeof *bytes, files[0]);
        same = fread(bytes[1], 1, sizeof *bytes, files[1]) == size &&
               !memcmp(bytes[0], bytes[1], size);
    }
    fclose(files[0]);
    fclose(files[1]);
    return same;
}

static void note_fallback(void *kept, const char *reason) {
    *(const char **)kept = reason;
}

static void a_save_from_a_gpu_writes_the_same_file(void **state) {
    tl_engine engine = gpu_options(state).engine;
    source source = open_source();
    tl_save_options variants[] = {{0},
                                  {.checksum = true, .dtype = TL_DTYPE_BF16, .no_durable = true},
                                  {.dtype = TL_DTYPE_F64}};
    const char *fallback = NULL;
    for (size_t i = 0; i < TL_COUNT_OF(variants); i++) {
        tl_save_options *options = &variants[i];
        options->struct_size = sizeof *options;
        assert_ok(tl_save("expected", source.expected, COUNT, options, &error));
        options->engine = engine;
        options->on_fallback = note_fallback;
        options->fallback_context = &fallback;
        assert_ok(tl_save("plain", source.inputs, COUNT, options, &error));
        tl_saving *saving = NULL;
        assert_ok(tl_save_async("async", source.inputs, COUNT, options, &saving, &error));
        assert_ok(tl_saving_wait(saving, &error));
        assert_true(are_same_files("plain", "expected") && are_same_files("async", "expected"));
    }
    if (fake && engine == TL_ENGINE_CUFILE) {
        assert_true(!fallback && fake->gpu_transfer_bytes > 80 * (long)TL_MIB);
        fake->failing_transfer = fake->transfers + 5;
        fake->transfer_result = -5008;
        assert_ok(tl_save("plain", source.inputs, COUNT, &variants[2], &error));
        assert_true(fallback && strstr(fallback, "storage") && are_same_files("plain", "expected"));
    } else if (engine == TL_ENGINE_CUFILE) {
        print_message("%s\n", fallback ? fallback : "cuFile wrote every file");
    }
    source.inputs[0].strides = (int64_t[]){4, 2800};
    assert_fails(tl_save("plain", source.inputs, 1, NULL, &error), TL_ERROR_ARGUMENT, "row-major");
    close_source(&source);
}

static void saves_share_a_pinned_snapshot(void **state) {
    (void)state;
    source source = open_source();
    tl_save_options options = {sizeof options, .checksum = true, .no_durable = true};
    tl_saving *saving = NULL;
    assert_ok(tl_snapshot_allocate(GPU, TL_MIB, &options.snapshot, &error));
    assert_fails(tl_save_async("async", source.inputs, COUNT, &options, &saving, &error),
                 TL_ERROR_ARGUMENT, "the snapshot needs a buffer of");
    tl_buffer_release(options.snapshot);
    assert_ok(tl_snapshot_allocate(GPU, 72 * TL_MIB, &options.snapshot, &error));
    long pinned = fake ? (long)fake->pinned_bytes : 0;
    if (fake)
        fake->most_pinned_bytes = pinned;
    long pageable = fake ? fake->pageable_bytes : 0;
    for (int round = 0; round < 2; round++) {
        assert_ok(tl_save("expected", source.expected, COUNT, &options, &error));
        assert_ok(tl_save_async("async", source.inputs, COUNT, &options, &saving, &error));
        assert_ok(tl_saving_wait(saving, &error));
        assert_true(are_same_files("async", "expected"));
        if (fake && round == 0) /* The copies went straight into it. */
            assert_true(fake->most_pinned_bytes == pinned && fake->pageable_bytes == pageable);
        options.dtype = TL_DTYPE_BF16;
    }
    tl_buffer_release(options.snapshot);
    close_source(&source);
}

static void a_save_sees_what_the_caller_has_queued(void **state) {
    tl_save_options options = {sizeof options, .engine = gpu_options(state).engine};
    source source = open_source();
    const tl_gpu *gpu = NULL;
    tl_copy_streams *caller = NULL;
    assert_ok(tl_gpu_find(GPU, &gpu, &error));
    assert_ok(tl_copy_streams_follow(&caller, NULL, gpu, NULL, &error));
    tl_batch batch = tl_batch_begin(caller);
    tl_batch_clear(&batch, (void *)source.inputs[5].data, mixed[5].shape[0]);
    memset((void *)source.expected[5].data, 0, mixed[5].shape[0]);
    source.inputs[5].cuda_stream = caller->streams[0];
    assert_ok(tl_save("saved", source.inputs, COUNT, &options, &error));
    assert_ok(tl_batch_end(&batch, &error) ||
              tl_save("expected", source.expected, COUNT, NULL, &error));
    assert_true(are_same_files("saved", "expected"));
    tl_copy_streams_close(caller, NULL);
    close_source(&source);
}

static void a_failure_of_the_drivers_loses_no_checkpoint(void **state) {
    tl_save_options options = {sizeof options, .no_durable = true,
                               .engine = gpu_options(state).engine};
    need_standin();
    source source = open_source();
    source.inputs[0].shape = source.expected[0].shape = (uint64_t[]){IS_THOROUGH ? 700 : 180, 3001};
    assert_ok(tl_save("expected", source.expected, 1, NULL, &error));
    long held = fake->held;
    long failures = 0;
    write_text("old", "the last checkpoint");
    for (long call = 1; fake->calls >= call - 1; call++) {
        write_text("saved", "the last checkpoint");
        fake->calls = 0;
        fake->failing_call = call;
        tl_status status = tl_save("saved", source.inputs, 1, &options, &error);
        fake->failing_call = 0;
        failures += status != TL_OK;
        assert_true(are_same_files("saved", status == TL_OK ? "expected" : "old"));
        assert_true(fake->held == held && !fake->violation);
    }
    assert_true(failures > 3);
    close_source(&source);
}

/* Through a buffer on the device and back, at offsets that are aligned to nothing. */
static void round_trip(tl_engine engine, tl_device device, bool registers) {
    const size_t size = 9 * TL_MIB + 11;
    tl_channel_options options = {sizeof options, .writes = true, .engine = engine};
    tl_channel *channel = NULL;
    tl_buffer *buffers[3] = {NULL};
    write_many("m", "t", 1, size, 8);
    assert_ok(tl_channel_open("m", &options, &channel, &error));
    for (size_t i = 0; i < 3; i++)
        assert_ok(tl_buffer_allocate(i ? (tl_device){0} : device, size + 7, &buffers[i], &error));
    if (registers)
        tl_buffer_register_cufile(buffers[0], &error);
    assert_ok(tl_channel_read(channel, 3, buffers[0], 7, size, NULL, &error));
    assert_ok(tl_channel_write(channel, 3 * size, buffers[0], 0, size + 7, NULL, &error));
    assert_ok(tl_channel_read(channel, 3, buffers[1], 7, size, NULL, &error));
    assert_ok(tl_channel_read(channel, 3 * size, buffers[2], 0, size + 7, NULL, &error));
    const unsigned char *bytes = tl_buffer_data(buffers[2]);
    assert_true(memcmp(tl_buffer_data(buffers[1]), bytes, size + 7) == 0 && bytes[12] == '{');
    assert_fails(tl_channel_read(channel, 4 * size, buffers[0], 0, 8, NULL, &error), TL_ERROR_IO,
                 "its end");
    assert_fails(tl_channel_read(channel, 0, buffers[0], 8, size, NULL, &error), TL_ERROR_ARGUMENT,
                 "outside");
    bool is_served = engine == TL_ENGINE_CUFILE && fake && !fake->failing_transfer;
    assert_true(!fake || is_served == !tl_channel_fallback(channel));
    for (size_t i = 0; i < 3; i++)
        tl_buffer_release(buffers[i]);
    assert_ok(tl_channel_close(channel, &error));
}

static void a_channel_moves_any_range_to_any_buffer(void **state) {
    tl_engine engine = gpu_options(state).engine;
    round_trip(engine, (tl_device){0}, false);
    round_trip(engine, GPU, engine == TL_ENGINE_CUFILE);
    if (!fake || engine != TL_ENGINE_CUFILE)
        return;
    assert_true(fake->registered_transfers >= 6);
    fake->buffer_refusal = 5016;
    fake->longest_transfer = 700001;
    round_trip(engine, GPU, true);
    fake->failing_transfer = fake->transfers + 3;
    fake->transfer_result = -5030;
    round_trip(engine, GPU, false);
}

static void a_channel_writes_a_few_bytes_in_place_and_keeps_the_rest(void **state) {
    tl_channel_options options = {sizeof options, .engine = gpu_options(state).engine};
    tl_channel *channel = NULL;
    tl_buffer *buffer = NULL;
    write_text("file", "0123456789");
    write_text("expected", "0123450129");
    assert_ok(tl_buffer_allocate(GPU, 4, &buffer, &error));
    assert_ok(tl_channel_open("file", &options, &channel, &error));
    assert_ok(tl_channel_read(channel, 0, buffer, 1, 3, NULL, &error));
    assert_fails(tl_channel_write(channel, 6, buffer, 1, 3, NULL, &error), TL_ERROR_ARGUMENT,
                 "not open for writing");
    assert_ok(tl_channel_close(channel, &error));

    options.writes = true;
    assert_ok(tl_channel_open("file", &options, &channel, &error));
    long before = fake ? fake->gpu_transfer_bytes : 0;
    assert_ok(tl_channel_write(channel, 6, buffer, 1, 3, NULL, &error));
    assert_true(!fake ||
                fake->gpu_transfer_bytes - before == (tl_channel_fallback(channel) ? 0 : 3));
    assert_ok(tl_channel_close(channel, &error));
    assert_true(are_same_files("file", "expected"));
    tl_buffer_release(buffer);
}

static void each_setup_that_breaks_cufile_is_seen(void **state) {
    (void)state;
    static const char *const hazards[][3] = {
        {"root/proc/sys/kernel/osrelease", "5.15.1-microsoft-standard-WSL2", "WSL"},
        {"root/proc/driver/nvidia-fs/version", "2.17", "/dev/nvidia-fs0"},
        {"cufile.json", "{ // \"cufile_stats\": 0\n  \"cufile_stats\": 3,", "cufile_stats"}};
    write_harmless_system();
    write_text("cufile.json", "{ // \"cufile_stats\": 3\n  \"cufile_stats\": 0,");
    for (size_t i = 0; i < TL_COUNT_OF(hazards); i++) {
        assert_null(tl_cufile_check_driver());
        write_text(hazards[i][0], hazards[i][1]);
        assert_contains(tl_cufile_check_driver(), hazards[i][2]);
        remove_tree(i == 1 ? "root/proc/driver" : hazards[i][0]);
    }
    remove_tree("root");
    assert_contains(tl_cufile_check_driver(), "/proc/modules");
    need_disk();
    FILE *file = fopen(".probe", "r");
    assert_contains(tl_cufile_check_file(fileno(file)), "/run/udev");
    fclose(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST_EVERY_WAY(a_save_from_a_gpu_writes_the_same_file),
        GPU_TEST(saves_share_a_pinned_snapshot),
        GPU_TEST_EVERY_WAY(a_save_sees_what_the_caller_has_queued),
        GPU_TEST_EVERY_WAY(a_failure_of_the_drivers_loses_no_checkpoint),
        GPU_TEST_EVERY_WAY(a_channel_moves_any_range_to_any_buffer),
        GPU_TEST_EVERY_WAY(a_channel_writes_a_few_bytes_in_place_and_keeps_the_rest),
        TEST(each_setup_that_breaks_cufile_is_seen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
