/* Making, loading, applying and publishing deltas, with a fault or a kill at each call. */
#include "checkpoint.h"
#include "faults.h"
#include "gpus.h"

#include <sys/wait.h>

#include "driver/zstd.h"

enum {
    ROWS = 300,
    COLUMNS = 1001,
    VERSIONS = 3,
};

static const uint64_t shape[] = {ROWS, COLUMNS};
static uint16_t weights[VERSIONS][ROWS * COLUMNS];
static const char *const deltas[] = {"1", "2"};

static tl_part part_of(void *data) {
    return (tl_part){sizeof(tl_part), tl_text_of("w"), TL_DTYPE_BF16,          2,
                     shape,           .data = data,    .size = sizeof *weights};
}

static tl_status save_version(const char *path, int version, uint64_t shard_size) {
    tl_input input = {sizeof input, tl_text_of("w"),         TL_DTYPE_BF16, 2,
                      shape,        .data = weights[version]};
    return tl_save(path, &input, 1, SAVING(.checksum = true, .max_shard_size = shard_size), &error);
}

static tl_status write_delta(const char *path, int version) {
    tl_delta_writer *writer = NULL;
    tl_part base = part_of(weights[version - 1]);
    tl_part result = part_of(weights[version]);
    tl_status status = tl_delta_writer_open(path, NULL, NULL, &writer, &error);
    if (status == TL_OK)
        status = tl_delta_writer_add(writer, &base, &result, 1, &error);
    if (status == TL_OK)
        return tl_delta_writer_close(writer, &error);
    tl_delta_writer_discard(writer);
    return status;
}

/* The last rows change too much for differences. */
static void write_versions(void) {
    if (tl_zstd_start(&(const tl_zstd *){NULL}, &error) != TL_OK)
        skip();
    uint64_t seed = 1;
    for (size_t i = 0; i < TL_COUNT_OF(*weights); i++) {
        weights[0][i] = (uint16_t)random_below(&seed, 1 << 16);
        for (int version = 1; version < VERSIONS; version++) {
            bool changes = i >= 256 * TL_KIB || random_below(&seed, 50) == 0;
            weights[version][i] = (uint16_t)(weights[version - 1][i] + changes * (i % 7 ? 1 : i));
        }
    }
    assert_ok(save_version("base", 0, 0));
    assert_ok(write_delta("1", 1));
    assert_ok(write_delta("2", 2));
}

static tl_status load_version(const char *path, size_t delta_count, const tl_load_options *options,
                              tl_tensors **tensors) {
    tl_model_options opening = {sizeof opening, .deltas = deltas, .delta_count = delta_count};
    tl_model *model = NULL;
    tl_status status = tl_model_open(path, &opening, &model, &error);
    if (status == TL_OK)
        status = tl_load(model, options, tensors, &error);
    tl_model_close(model);
    return status;
}

static bool is_version(tl_tensors *tensors, int version) {
    long paused = pause_faults();
    unsigned char *bytes = fetch(tl_tensors_get(tensors, 0));
    resume_faults(paused);
    bool is_same = memcmp(bytes, weights[version], sizeof *weights) == 0;
    free(bytes);
    tl_tensors_free(tensors);
    return is_same;
}

static void check_loads(tl_load_options options) {
    write_versions();
    for (int version = 1; version < VERSIONS; version++) {
        tl_tensors *tensors = NULL;
        evict("base", 0, 0);
        assert_ok(load_version("base", (size_t)version, &options, &tensors));
        assert_true(is_version(tensors, version));
    }
}

static void a_load_gives_the_result(void **state) {
    check_loads(options_for(state));
}

static void a_load_to_a_gpu_gives_the_result(void **state) {
    check_loads(gpu_options(state));
}

static tl_status make_and_load(const void *context, bool *right) {
    (void)context;
    tl_model *base = NULL;
    tl_model *result = NULL;
    tl_tensors *tensors = NULL;
    tl_model_options opening = {sizeof opening, .deltas = deltas, .delta_count = 1};
    tl_status status = tl_model_open("base", &opening, &base, &error);
    if (status == TL_OK)
        status = tl_model_open("last", NULL, &result, &error);
    if (status == TL_OK)
        status = tl_save_delta(base, result, "2", NULL, &error);
    tl_model_close(result);
    tl_model_close(base);
    if (status == TL_OK && (status = load_version("base", 2, NULL, &tensors)) == TL_OK)
        *right = is_version(tensors, 2);
    return status;
}

static tl_status apply(const char *path, void *memory) {
    tl_delta *delta = NULL;
    tl_part part = part_of(memory);
    tl_status status = tl_delta_open(path, NULL, &delta, &error);
    if (status == TL_OK)
        status = tl_delta_apply(&(const tl_delta *){delta}, 1, &part, 1, NULL, &error);
    tl_delta_close(delta);
    return status;
}

static tl_status apply_to_a_copy(const void *context, bool *right) {
    (void)context;
    static uint16_t live[ROWS * COLUMNS];
    tl_status status = apply("1", memcpy(live, weights[0], sizeof live));
    assert_memory_equal(live, weights[status == TL_OK], sizeof live);
    *right = true;
    return status;
}

static void a_fault_at_any_call_is_an_error_and_patches_nothing(void **state) {
    (void)state;
    write_versions();
    assert_ok(save_version("last", 2, 0));
    fail_each_call_in_turn(make_and_load, NULL);
    fail_each_call_in_turn(apply_to_a_copy, NULL);
}

static void only_the_base_is_patched(void **state) {
    (void)state;
    write_versions();
    assert_fails(apply("2", weights[0]), TL_ERROR_CONFLICT, "has other values");
    assert_ok(apply("1", weights[0]));
    assert_fails(apply("1", weights[0]), TL_ERROR_CONFLICT, "applied already");
    assert_memory_equal(weights[0], weights[1], sizeof *weights);
}

/* Each version is full too, so that the third prunes the first. */
static tl_status publish(int version) {
    tl_versions *versions = NULL;
    tl_version_draft *draft = NULL;
    tl_version_options options = {sizeof options, .has_full = true, .delta_files = version > 0};
    tl_status status = tl_versions_open("run", NULL, &versions, &error);
    if (status == TL_OK)
        status = tl_version_draft_open(versions, &options, &draft, &error);
    if (status == TL_OK && version > 0)
        status = write_delta(tl_version_draft_delta_path(draft, 0), version);
    if (status == TL_OK)
        status = save_version(tl_version_draft_full_path(draft), version, TL_GIB);
    if (status == TL_OK)
        status = tl_version_draft_commit(draft, &error);
    else
        tl_version_draft_discard(draft);
    tl_versions_close(versions);
    return status;
}

static void a_publisher_that_fails_or_is_killed_leaves_a_whole_version(void **state) {
    (void)state;
    write_versions();
    for (int kills = 0; kills <= 1; kills++) {
        for (long call = 1, is_reached = true; is_reached; call += FORKED_CALL_STEP) {
            assert_ok(publish(0));
            assert_ok(publish(1));
            pid_t child = fork();
            if (child == 0) {
                seam.calls = 0;
                seam.kills = kills;
                seam.failing_call = call;
                _exit(publish(2) != TL_OK || seam.calls >= call);
            }
            int how = 0;
            assert_int_equal(waitpid(child, &how, 0), child);
            assert_true(kills || WIFEXITED(how));
            is_reached = how != 0;
            tl_model *model = open_model("run");
            int version = (int)tl_model_version(model) - 1;
            tl_model_close(model);
            assert_in_range(version, is_reached ? 1 : 2, 2);
            assert_true(is_version(load("run", NULL), version));
            remove_tree("run");
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_EVERY_WAY(a_load_gives_the_result),
        GPU_TEST_EVERY_WAY(a_load_to_a_gpu_gives_the_result),
        TEST(a_fault_at_any_call_is_an_error_and_patches_nothing),
        TEST(only_the_base_is_patched),
        TEST(a_publisher_that_fails_or_is_killed_leaves_a_whole_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
