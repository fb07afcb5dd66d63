#include "checkpoint.h"
#include "faults.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

static tl_status record(tl_recorder *recorder, int version, size_t size) {
    long paused = pause_faults();
    checkpoint *source = make_checkpoint(version, size);
    resume_faults(paused);
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < CHECKPOINT_TENSORS; i++)
        status = tl_recorder_add(recorder, &source->inputs[i], &error);
    free(source);
    return status;
}

static tl_recorder *open_recorder(const tl_save_options *options) {
    tl_recorder *recorder = NULL;
    assert_ok(tl_recorder_open("m", options, &recorder, &error));
    return recorder;
}

static uint64_t data_offset_of(const char *path) {
    tl_model *model = open_model(path);
    uint64_t offset = tl_header_data_offset(tl_model_shard(model, 0)->header);
    tl_model_close(model);
    return offset;
}

static void a_recording_appears_when_it_is_finished_with_its_room_padded(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 1, 10, NULL));
    tl_recorder *recorder = open_recorder(SAVING(.header_room = 1000));
    assert_ok(record(recorder, 2, 5000));
    assert_int_equal(version_at("m"), 1);
    assert_ok(tl_recorder_close(recorder, &error));
    assert_int_equal(version_at("m"), 2);
    assert_int_equal(data_offset_of("m"), 1000);
    size_t size = 0;
    char *bytes = read_file("m", &size);
    assert_memory_equal(bytes + 996, "    ", 4);
    free(bytes);

    recorder = open_recorder(NULL);
    assert_ok(record(recorder, 3, 10));
    tl_recorder_discard(recorder);
    assert_int_equal(version_at("m"), 2);
    assert_string_equal(list_folder("."), "m");
}

static void an_empty_recording_is_a_valid_file(void **state) {
    (void)state;
    assert_ok(tl_recorder_close(open_recorder(NULL), &error));
    assert_int_equal(load_and_check("m", NULL).bytes, 0);
}

static void the_data_moves_when_the_header_outgrows_its_room(void **state) {
    (void)state;
    static char text[5000];
    memset(text, 'x', sizeof text);
    /* The second leaves 4096 bytes of room nearly full, so that whole blocks can be inserted. */
    static const size_t metadata_sizes[] = {0, 3900, sizeof text};
    for (size_t i = 0; i < 2 * TL_COUNT_OF(metadata_sizes); i++) {
        seam.fallocate = i % 2 ? EOPNOTSUPP : 0;
        tl_metadata metadata = {tl_text_of("k"), {text, metadata_sizes[i / 2]}};
        tl_recorder *recorder =
            open_recorder(SAVING(.header_room = i < 2 ? 1 : 4096, .checksum = true,
                                 .metadata = &metadata, .metadata_count = 1));
        assert_ok(record(recorder, (int)i, TL_MIB));
        assert_ok(tl_recorder_close(recorder, &error));
        assert_int_equal(version_at("m"), i);
        assert_int_equal(data_offset_of("m") % 8, 0);
    }
}

static void a_recorder_writes_to_any_sink_that_can_go_back(void **state) {
    (void)state;
    tape tape = {.alignment = 64};
    tl_recorder *recorder = NULL;
    tl_sink *sink = open_tape(&tape, ONLY_APPENDS);
    assert_fails(tl_recorder_open_sink(sink, NULL, &recorder, &error), TL_ERROR_UNSUPPORTED,
                 "only appends");
    assert_ok(tl_sink_write(sink, "abc", 3, NULL, &error));
    assert_ok(tl_sink_close(sink, &error));

    sink = open_tape(&tape, READS_BACK);
    assert_ok(tl_recorder_open_sink(sink, SAVING(.header_room = 8), &recorder, &error));
    assert_ok(record(recorder, 4, 1000));
    assert_ok(tl_recorder_close(recorder, &error));
    write_file("m", tape.bytes + 3, tl_sink_used(sink) - 3);
    assert_int_equal(version_at("m"), 4);
    assert_ok(tl_sink_close(sink, &error));
    free(tape.bytes);
}

/* What does not fit is refused when it is added, so the tensors before it are not lost. */
static void record_until_full(tl_sink *sink, const char *words) {
    tl_recorder *recorder = NULL;
    assert_ok(tl_recorder_open_sink(sink, SAVING(.header_room = 128), &recorder, &error));
    assert_fails(record(recorder, 0, 100), TL_ERROR_FULL, words);
    assert_ok(tl_recorder_close(recorder, &error));
}

static void a_sink_that_runs_out_of_room_still_ends_in_a_valid_file(void **state) {
    (void)state;
    unsigned char memory[500];
    tl_buffer_sink storage;
    tl_sink *sink = NULL;
    assert_ok(tl_buffer_sink_init(&storage, memory, sizeof memory, 64, &sink, &error));
    record_until_full(sink, "does not fit");
    write_file("m", memory, tl_sink_used(sink));
    assert_int_equal(load_and_check("m", NULL).bytes, 101 + 104 + 107);

    tape tape = {0};
    sink = open_tape(&tape, WRITES_ANYWHERE);
    record_until_full(sink, "larger header_room");
    write_file("m", tape.bytes, tl_sink_used(sink));
    assert_int_equal(load_and_check("m", NULL).bytes, 101 + 104);
    assert_ok(tl_sink_close(sink, &error));
    free(tape.bytes);
}

static void a_recorder_goes_on_after_a_tensor_that_it_could_not_take(void **state) {
    (void)state;
    checkpoint *wrong = make_checkpoint(9, 300000);
    tl_recorder *recorder = open_recorder(SAVING(.checksum = true));
    seam.full_at = 200000;
    assert_fails(tl_recorder_add(recorder, wrong->inputs, &error), TL_ERROR_FULL, "No space");
    assert_ok(record(recorder, 5, 100));
    assert_fails(tl_recorder_add(recorder, wrong->inputs, &error), TL_ERROR_ARGUMENT,
                 "/m: cannot save tensor \"f\": another tensor has that name");
    assert_ok(tl_recorder_close(recorder, &error));
    assert_int_equal(version_at("m"), 5);
    free(wrong);
}

static void a_recording_that_fills_its_disk_can_be_finished(void **state) {
    (void)state;
    need_disk();
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){200000, before.rlim_max});
    tl_recorder *recorder = open_recorder(SAVING(.header_room = 8));
    char name[32];
    tl_input input = {sizeof input, {name, 0}, TL_DTYPE_F64, 0, NULL, .data = &(double){1}};
    tl_status status = TL_OK;
    size_t count = 0;
    for (; status == TL_OK; count += status == TL_OK) {
        input.name.size = (size_t)snprintf(name, sizeof name, "step.%zu", count);
        status = tl_recorder_add(recorder, &input, &error);
    }
    tl_status finished = tl_recorder_close(recorder, NULL);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_fails(status, TL_ERROR_FULL, "File too large");
    assert_int_equal(finished, TL_OK);
    tl_model *model = open_model("m");
    assert_int_equal(tl_model_tensor_count(model), count);
    tl_model_close(model);
}

static void a_forked_child_cannot_harm_its_parents_recording(void **state) {
    (void)state;
    tl_recorder *recorder = open_recorder(NULL);
    pid_t child = fork();
    if (child == 0) {
        tl_status status = tl_recorder_close(recorder, NULL);
        _exit(status != TL_ERROR_ARGUMENT);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(record(recorder, 6, 10));
    assert_ok(tl_recorder_close(recorder, &error));
    assert_int_equal(version_at("m"), 6);
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void a_long_recording_needs_little_memory(void **state) {
    (void)state;
    need_plain_build();
    long before = peak_kib();
    tl_recorder *recorder = open_recorder(SAVING(.no_durable = true, .checksum = true));
    char name[32];
    tl_input input = {sizeof input,
                      {name, 0},
                      TL_DTYPE_F32,
                      1,
                      (uint64_t[]){10001},
                      &(float){1},
                      .strides = (int64_t[]){0}};
    for (int i = 0; i < 10000; i++) {
        input.name.size = (size_t)snprintf(name, sizeof name, "step.%d", i);
        assert_ok(tl_recorder_add(recorder, &input, &error));
    }
    assert_ok(tl_recorder_close(recorder, &error));
    assert_true(peak_kib() - before < 32 * (long)TL_KIB);
    tl_model *model = open_model("m");
    size_t verified = 0;
    assert_ok(tl_verify(model, NULL, &verified, &error));
    assert_int_equal(verified, 10000);
    tl_model_close(model);
}

static tl_status record_and_look(const void *context, bool *right) {
    (void)context;
    tl_recorder *recorder = NULL;
    tl_status status = tl_recorder_open("m", SAVING(.header_room = 8), &recorder, &error);
    status = status == TL_OK ? record(recorder, 2, 100) : status;
    if (status == TL_OK)
        status = tl_recorder_close(recorder, &error);
    else
        tl_recorder_discard(recorder);
    pause_faults();
    *right = version_at("m") == (status == TL_OK || strstr(error.message, "is in place") ? 2 : 1);
    assert_ok(save_checkpoint("m", 1, 10, SAVING(.no_durable = true)));
    return status;
}

static void every_fault_in_a_recording_is_an_error_or_harmless(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 1, 10, NULL));
    fail_each_call_in_turn(record_and_look, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_long_recording_needs_little_memory),
        TEST(a_recording_appears_when_it_is_finished_with_its_room_padded),
        TEST(an_empty_recording_is_a_valid_file),
        TEST(the_data_moves_when_the_header_outgrows_its_room),
        TEST(a_recorder_writes_to_any_sink_that_can_go_back),
        TEST(a_sink_that_runs_out_of_room_still_ends_in_a_valid_file),
        TEST(a_recorder_goes_on_after_a_tensor_that_it_could_not_take),
        TEST(a_recording_that_fills_its_disk_can_be_finished),
        TEST(a_forked_child_cannot_harm_its_parents_recording),
        TEST(every_fault_in_a_recording_is_an_error_or_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
