/* The tuner's decisions on made-up devices, and what real loads make of them. */
#include "faults.h"
#include "stores.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "os/path.h"
#include "tune/tuner.h"

#define DEFAULTS ((tl_setting){TL_ENGINE_URING, 32, 2 * TL_MIB})
#define VALUE(engine, depth, size)                                                                 \
    "{\"engine\":\"" engine "\",\"queue_depth\":" depth ",\"request_size\":" size ",\"rate\":1}"

typedef double (*device)(tl_setting setting);
static uint64_t dice;

static double noise(void) {
    return 0.95 + (double)random_below(&dice, 1000) / 10000;
}

static double indifferent(tl_setting setting) {
    (void)setting;
    return 1e9 * noise();
}

static double far_away(tl_setting setting) {
    return (setting.depth >= 128 ? 2e8 : 1e8) * noise();
}

static double fussy(tl_setting setting) {
    return tl_setting_equal(setting, DEFAULTS) ? 1e9 : 5e8;
}

/* Plays a load of 24 GiB, and returns its seconds. */
static double play(tl_tuner *tuner, tl_store *store, device rate_of) {
    tl_tune_input input = {store, {"key"}, DEFAULTS, 6, 24 * TL_GIB, true};
    *tuner = (tl_tuner){0};
    tl_tuner_start(tuner, &input);
    double seconds = 0;
    for (; tuner->trial.bytes != TL_LAST_TRIAL;
         tl_tuner_advance(tuner, rate_of(tuner->trial.setting))) {
        assert_true(tuner->trial.bytes < input.bytes);
        input.bytes -= tuner->trial.bytes;
        seconds += (double)tuner->trial.bytes / rate_of(tuner->trial.setting);
    }
    tl_tuner_finish(tuner, rate_of(tuner->trial.setting));
    return seconds + (double)input.bytes / rate_of(tuner->trial.setting);
}

static void a_clear_winner_is_stored_and_measured_again_when_far_off(void **state) {
    (void)state;
    tl_tuner tuner;
    play(&tuner, NULL, far_away);
    assert_true(!tuner.is_tuned && tuner.has_explored && tuner.trial.setting.depth == 128);
    play(&tuner, NULL, far_away);
    assert_true(tuner.is_tuned && !tuner.has_explored && tuner.trial.setting.depth == 128);
    assert_contains(tuner.outcome, "faster than the defaults");

    play(&tuner, NULL, fussy);
    assert_contains(tuner.outcome, "far off");
    play(&tuner, NULL, fussy);
    assert_true(tuner.has_explored && tl_setting_equal(tuner.trial.setting, DEFAULTS));
    play(&tuner, NULL, fussy);
    assert_true(tuner.is_tuned && !tuner.has_explored);
    assert_contains(tuner.outcome, "confirmed the defaults");
}

static void noise_wins_nothing_and_losers_cost_little(void **state) {
    (void)state;
    tl_storage *memory = NULL;
    assert_ok(tl_memory_storage_open(&memory, &error));
    tl_store *store = open_store(TL_TUNING_NAMESPACE, memory);
    tl_tuner tuner;
    for (int i = 0; i < 200; i++) {
        play(&tuner, store, indifferent);
        assert_true(tl_setting_equal(tuner.trial.setting, DEFAULTS));
        assert_int_equal(count_entries(store), 1);
        assert_ok(tl_store_purge(store, &error));
    }
    assert_true(play(&tuner, store, fussy) < 1.1 * 24 * TL_GIB / 1e9);
    assert_int_not_equal(access(".cache", F_OK), 0);
    tl_store_close(store);
    tl_storage_close(memory);
}

static void a_lead_has_to_be_wider_than_the_noise(void **state) {
    (void)state;
    tl_candidate candidates[] = {{.runs = 5, .rates = {10, 20, 10, 20, 10}},
                                 {.runs = 5, .rates = {16, 14, 11, 30, 7}},
                                 {.runs = 2, .rates = {99, 99}},
                                 {.runs = 5, .rates = {10.6, 21.2, 10.5, 21.3, 10.6}}};
    assert_ptr_equal(tl_ranking_best(&(tl_ranking){candidates, 4, 3}, 0.03), &candidates[0]);
    assert_ptr_equal(tl_ranking_best(&(tl_ranking){candidates, 4, 4}, 0.03), &candidates[3]);
    assert_ptr_equal(tl_ranking_best(&(tl_ranking){candidates, 4, 4}, 0.10), &candidates[0]);
}

static tl_key key_of(const char *path, size_t cpus) {
    tl_file file;
    assert_ok(tl_file_open(&file, path, 0, NULL, &error));
    tl_key key = tl_key_for(&file, tl_mount_of(file.descriptor), "host", cpus);
    tl_file_close(&file);
    return key;
}

static void the_key_names_the_kind_of_device_or_the_server(void **state) {
    (void)state;
    write_text("m", "x");
    struct stat status;
    stat("m", &status);
    char disk[64];
    snprintf(disk, sizeof disk, "root/sys/dev/block/%u:%u", major(status.st_dev),
             minor(status.st_dev));
    write_text(tl_path_join(disk, "partition").text, "2\n");
    write_text(tl_path_join(disk, "../device/model").text, "Fast \x1b[1m Drive    \n");
    seam.system_root = "root";
    seam.file_system = 0x58465342;
    assert_string_equal(key_of("m", 7).text, "device=Fast \\x1b[1m Drive; file_system=XFS; "
                                             "destination=host; cpus=7");
    seam.file_system = 0x6969;
    for (int descriptor = 3; descriptor < 32; descriptor++) {
        snprintf(disk, sizeof disk, "root/proc/self/fdinfo/%d", descriptor);
        write_text(disk, "pos:\t0\nmnt_id:\t41\n");
    }
    write_text("root/proc/self/mountinfo", "141 1 0:5 / /a rw - nfs other:/x rw\n"
                                           "41 1 0:6 / /b rw shared:2 - nfs4 filer:/models rw\n");
    assert_contains(key_of("m", 7).text, "device=filer:/models; file_system=nfs4;");
}

static void store_tuning(const char *value) {
    tl_store *store = open_store(TL_TUNING_NAMESPACE, NULL);
    assert_ok(tl_store_replace(store, bytes(key_of("m", 1).text), bytes(value), &error));
    tl_store_close(store);
}

static void write_cold(size_t mib) {
    need_disk();
    seam.cpus = 1;
    write_many("m", "t", 16, mib * TL_MIB / 16, 8);
    evict("m", 0, 0);
}

static void a_first_load_explores_and_reads_nothing_twice(void **state) {
    (void)state;
    write_cold(512);
    tl_report report = load_and_check("m", NULL);
    assert_false(report.tuned);
    assert_contains(report.reason, "stored the best");
    assert_in_range(report.read_bytes, report.bytes, report.bytes + 2 * TL_MIB);
    assert_true(load_and_check("m", NULL).tuned);

    store_tuning(VALUE("threads", "3", "1048576"));
    assert_contains(load_and_check("m", NULL).reason, "far off");
    assert_contains(load_and_check("m", NULL).reason, "stored the best");

    store_tuning("nonsense");
    seam.uring_setup = EPERM;
    assert_contains(load_and_check("m", NULL).reason, "stored the best");
    assert_true(load_and_check("m", NULL).tuned);
}

static void a_stored_tuning_is_used_unless_something_speaks_against_it(void **state) {
    (void)state;
    need_real_kernel();
    write_cold(64);
    assert_contains(load_and_check("m", NULL).reason, "not tuned yet");
    assert_int_not_equal(access(".cache", F_OK), 0);
    store_tuning(VALUE("threads", "3", "1048576"));
    tl_report report = load_and_check("m", NULL);
    assert_true(report.tuned && report.engine == TL_ENGINE_THREADS && report.threads == 3);
    assert_true(report.queue_depth == 3 && report.request_size == TL_MIB);

    const char *one = "t1";
    tl_load_options objections[] = {{.no_tune = true},
                                    {.threads = 2},
                                    {.engine = TL_ENGINE_THREADS},
                                    {.only = &one, .only_count = 1},
                                    {.cache = TL_CACHE_KEEP},
                                    {.cache = TL_CACHE_AUTO}};
    for (size_t i = 0; i < TL_COUNT_OF(objections); i++) { /* The last finds the file cached. */
        objections[i].struct_size = sizeof *objections;
        assert_false(load_and_check("m", &objections[i]).tuned);
    }
    evict("m", 0, 0);
    setenv("TENSORLIFT_TUNE", "0", true);
    assert_contains(load_and_check("m", NULL).reason, "switched off");
}

static void values_out_of_range_are_ignored(void **state) {
    (void)state;
    write_cold(64);
    seam.uring_setup = EPERM;
    static const char *const values[] = {VALUE("threads", "0", "1048576"),
                                         VALUE("threads", "100000", "1048576"),
                                         VALUE("threads", "-1", "1048576"),
                                         VALUE("threads", "4", "1000000"),
                                         VALUE("threads", "4", "4294967296"),
                                         VALUE("threads", "4", "1"),
                                         VALUE("map", "4", "1048576"),
                                         VALUE("warp", "4", "1048576"),
                                         VALUE("uring", "4", "1048576"),
                                         "{\"engine\":\"threads\"",
                                         ""};
    for (size_t i = 0; i < TL_COUNT_OF(values); i++) {
        store_tuning(values[i]);
        tl_report report = load_and_check("m", NULL);
        assert_true(!report.tuned && report.request_size == 2 * TL_MIB);
        assert_contains(report.reason, "cannot be used here");
    }
}

static tl_status start_a_load(const void *model, bool *right) {
    tl_stream *stream = NULL;
    tl_load_options options = {.struct_size = sizeof options, .budget = 1};
    tl_status status = tl_stream_open(model, &options, &stream, &error);
    *right = status == TL_OK || !strstr(error.message, "store");
    tl_stream_close(stream);
    return status;
}

static void no_fault_of_the_store_fails_a_load(void **state) {
    (void)state;
    write_cold(64);
    store_tuning(VALUE("threads", "1", "4194304"));
    tl_model *model = open_model("m");
    fail_each_call_in_turn(start_a_load, model);
    tl_model_close(model);
}

static bool cancel_later(void *calls, uint64_t done, uint64_t total) {
    return done <= total && ++*(int *)calls < 20;
}

static void a_search_can_be_cancelled_and_then_stores_nothing(void **state) {
    (void)state;
    int calls = 0;
    tl_tune_options options = {.struct_size = sizeof options,
                               .seconds = 1,
                               .progress = cancel_later,
                               .progress_context = &calls};
    assert_fails(tl_tune(".", &options, &error), TL_ERROR_CANCELLED, "cancelled");
    assert_int_not_equal(access(".cache", F_OK), 0);
}

static void note_result(void *engines, const tl_tuning *tuning) {
    *(unsigned *)engines |= 1U << tuning->engine;
}

static void a_search_works_where_direct_reads_are_refused(void **state) {
    (void)state;
    need_disk();
    seam.direct_read = EINVAL;
    unsigned engines = 0;
    tl_tune_options options = {.struct_size = sizeof options,
                               .seconds = 1,
                               .on_tuning = note_result,
                               .tuning_context = &engines};
    assert_ok(tl_tune(".", &options, &error));
    assert_int_equal(engines, 1U << TL_ENGINE_THREADS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_clear_winner_is_stored_and_measured_again_when_far_off),
        TEST(noise_wins_nothing_and_losers_cost_little),
        TEST(a_lead_has_to_be_wider_than_the_noise),
        TEST(the_key_names_the_kind_of_device_or_the_server),
        TEST(a_first_load_explores_and_reads_nothing_twice),
        TEST(a_stored_tuning_is_used_unless_something_speaks_against_it),
        TEST(values_out_of_range_are_ignored),
        TEST(no_fault_of_the_store_fails_a_load),
        TEST(a_search_can_be_cancelled_and_then_stores_nothing),
        TEST(a_search_works_where_direct_reads_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
