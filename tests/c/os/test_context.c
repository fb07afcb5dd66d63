#include <dirent.h>
#include <limits.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "checkpoint.h"
#include "faults.h"
#include "gpus.h"
#include "peers.h"

#include "os/page_pool.h"

enum {
    AN_HOUR = 3600000
};

static tl_context *open_context(uint64_t idle_ms) {
    tl_context *context = NULL;
    assert_ok(tl_context_open(&(tl_context_options){sizeof(tl_context_options), .idle_ms = idle_ms},
                              &context, &error));
    return context;
}

static tl_model *open_held(const char *path) {
    tl_model *model = NULL;
    assert_ok(tl_model_open(path, &(tl_model_options){sizeof(tl_model_options), .hold_files = true},
                            &model, &error));
    return model;
}

static size_t count_threads(void) {
    size_t count = 0;
    DIR *folder = opendir("/proc/self/task");
    while (folder && readdir(folder))
        count++;
    return folder && closedir(folder) == 0 ? count : 0;
}

static tl_status load_and_compare(const tl_model *model, const tl_load_options *options,
                                  bool *right, tl_error *failure) {
    tl_tensors *tensors = NULL;
    tl_status status = tl_load(model, options, &tensors, failure);
    for (size_t i = 0; status == TL_OK && i < tl_tensors_count(tensors); i++)
        *right &= has_right_bytes(tl_tensors_get(tensors, i));
    tl_tensors_free(tensors);
    return status;
}

static bool loads_rightly(const tl_model *model, const tl_load_options *options) {
    bool right = true;
    return load_and_compare(model, options, &right, NULL) == TL_OK && right;
}

static long count_set_up(void) {
    return seam.threads_started + seam.rings_opened;
}

static void later_loads_set_nothing_up(void **state) {
    tl_load_options options = options_for(state);
    write_many("m", "t", 4, 4 * TL_MIB, 8);
    tl_model *model = open_held("m");
    options.context = open_context(AN_HOUR);
    options.threads = 1;
    assert_true(loads_rightly(model, &options));
    long set_up = count_set_up();
    long mapped = seam.mapped_bytes;
    for (int i = 0; i < 5; i++)
        assert_true(loads_rightly(model, &options));
    assert_int_equal(count_set_up(), set_up);
    assert_int_equal(seam.mapped_bytes, mapped);
    tl_model_close(model);
    assert_int_equal(seam.open_files, 0);
    tl_context_close(options.context);
}

static void a_readers_slices_open_and_start_nothing(void **state) {
    (void)state;
    write_many("m", "t", 1, 16 * TL_MIB, 8);
    tl_model *model = open_held("m");
    tl_reader *reader = NULL;
    assert_ok(tl_reader_open(model, NULL, &reader, &error));
    tl_request request = {sizeof request, tl_text_of("t0"), &(tl_slice){.stop = 8 * TL_MIB},
                          .slice_count = 1};
    long least = LONG_MAX;
    for (int i = 0; i < 10; i++) {
        long before = count_set_up() + seam.opens;
        tl_tensor *tensor = NULL;
        assert_ok(tl_reader_get(reader, &request, &tensor, &error));
        assert_true(has_right_bytes(tensor));
        tl_tensor_free(tensor);
        long made = count_set_up() + seam.opens - before;
        least = made < least ? made : least;
    }
    assert_int_equal(least, 0);
    tl_reader_close(reader);
    tl_model_close(model);
}

static void what_is_idle_is_given_back(void **state) {
    (void)state;
    write_many("m", "t", 4, 4 * TL_MIB, 8);
    evict("m", 0, 0);
    tl_model *model = open_held("m");
    assert_true(loads_rightly(
        model, LOADING(.cache = TL_CACHE_BYPASS))); /* A sanitizer starts its own thread. */
    size_t threads = count_threads();
    size_t descriptors = count_descriptors();
    tl_context *context = open_context(20);
    for (int round = 0; round < 3; round++) {
        assert_true(loads_rightly(model, LOADING(.context = context)));
        for (int waits = 0; waits < 20000 && (count_threads() > threads || seam.mapped_bytes > 0);
             waits++)
            usleep(1000);
        assert_in_range(count_threads(), 1, threads);
        assert_int_equal(count_descriptors(), descriptors);
        assert_int_equal(seam.mapped_bytes, 0);
    }
    tl_context_close(context);
    tl_model_close(model);
}

static void the_pool_is_bounded_and_tensors_outlive_it(void **state) {
    (void)state;
    write_many("m", "t", 10, 3 * TL_MIB, 8);
    tl_context *context = NULL;
    assert_ok(tl_context_open(
        &(tl_context_options){sizeof(tl_context_options), 32 * TL_MIB, AN_HOUR}, &context, &error));
    tl_tensors *sets[4];
    for (size_t i = 0; i < 4; i++)
        sets[i] = load("m", LOADING(.context = context));
    long mapped = seam.mapped_bytes;
    for (size_t i = 0; i < 3; i++)
        tl_tensors_free(sets[i]);
    assert_in_range(mapped - seam.mapped_bytes, 58 * TL_MIB, 59 * TL_MIB);
    tl_context_trim(context);
    assert_in_range(seam.mapped_bytes, 30 * TL_MIB, 31 * TL_MIB);
    tl_context_close(context);
    assert_true(has_right_bytes(tl_tensors_get(sets[3], 9)));
    tl_tensors_free(sets[3]);
}

static atomic_long populated;

static void count_populating(void) {
    populated++;
}

static void a_stream_faults_in_its_budget_and_not_its_tensors(void **state) {
    (void)state;
    spec tensors[61] = {0};
    char names[60][8];
    for (size_t i = 0; i < 60; i++) {
        snprintf(names[i], sizeof names[i], "t%zu", i);
        tensors[i] = (spec)BYTES(names[i], (i % 3 + 1) * TL_MIB + 1000);
    }
    write_model("m", tensors, 8);
    tl_model *model = open_model("m");
    seam.before_populate = count_populating;
    tl_stream *stream = NULL;
    assert_ok(tl_stream_open(model, LOADING(.budget = 16 * TL_MIB), &stream, &error));
    for (size_t i = 0; i < 60; i++) {
        tl_tensor *tensor = NULL;
        assert_ok(tl_stream_next(stream, &tensor, &error));
        assert_true(has_right_bytes(tensor));
        tl_tensor_free(tensor);
    }
    assert_in_range(populated, 8, 40); /* Of about 120 chunks. */
    tl_stream_close(stream);
    tl_model_close(model);
}

typedef struct sharing {
    const tl_model *model;
    tl_context *context;
} sharing;

static void *load_and_trim(void *argument) {
    const sharing *shared = argument;
    bool right = true;
    for (int i = 0; i < 10; i++) {
        right &= loads_rightly(shared->model,
                               LOADING(.context = shared->context, .cache = (tl_cache)(i % 3)));
        if (i % 4 == 0)
            tl_context_trim(shared->context);
    }
    return right ? argument : NULL;
}

static void threads_share_one_while_it_expires_and_is_trimmed(void **state) {
    (void)state;
    write_many("m", "t", 5, TL_MIB + 77, 8);
    tl_model *model = open_held("m");
    sharing shared = {model, open_context(1)};
    pthread_t threads[4];
    for (size_t i = 0; i < TL_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, load_and_trim, &shared), 0);
    for (size_t i = 0; i < TL_COUNT_OF(threads); i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    tl_context_close(shared.context);
    tl_model_close(model);
}

static void a_forked_child_loads_and_frees_without_it(void **state) {
    (void)state;
    need_plain_build(); /* The sanitizers let no child of several threads start more. */
    write_many("m", "t", 4, 4 * TL_MIB, 8);
    tl_model *model = open_held("m");
    tl_context *context = open_context(AN_HOUR);
    tl_tensors *tensors = load("m", LOADING(.context = context));
    assert_true(loads_rightly(model, LOADING(.context = context)));
    pid_t child = fork();
    tl_tensors_free(tensors);
    bool right = loads_rightly(model, LOADING(.context = context));
    tl_context_close(context);
    tl_model_close(model);
    if (child == 0)
        syscall(SYS_exit_group, !right);
    int status = -1;
    assert_true(right && waitpid(child, &status, 0) == child && status == 0);
}

static void saves_share_its_threads(void **state) {
    (void)state;
    tl_context *context = open_context(AN_HOUR);
    tl_save_options *options = SAVING(.threads = 3, .checksum = true, .context = context);
    assert_ok(save_checkpoint("m", 1, 2 * TL_MIB, options));
    long started = seam.threads_started;
    assert_ok(save_checkpoint("m", 2, 2 * TL_MIB, options));
    assert_int_equal(seam.threads_started, started);
    checkpoint *next = make_checkpoint(3, 2 * TL_MIB);
    tl_saving *saving = NULL;
    assert_ok(tl_save_async("m", next->inputs, CHECKPOINT_TENSORS, options, &saving, &error));
    tl_context_close(context);
    assert_ok(tl_saving_wait(saving, &error));
    assert_int_equal(version_at("m"), 3);
    free(next);
}

static void pinned_memory_streams_and_events_are_kept_and_go_during_a_capture(void **state) {
    (void)state;
    need_standin();
    write_many("m", "t", 6, 4 * TL_MIB, 8);
    tl_load_options *options = LOADING(.engine = TL_ENGINE_THREADS, .threads = 1, .device = GPU,
                                       .context = open_context(AN_HOUR));
    tl_tensors_free(load("m", options));
    long creations = fake->creations;
    tl_tensors_free(load("m", options));
    assert_true(fake->creations == creations && fake->pageable_bytes == 0 &&
                fake->pinned_bytes > 0);
    fake->is_capturing = true;
    tl_context_close(options->context);
}

static tl_status load_twice(const void *model, bool *right) {
    tl_context *context = NULL;
    tl_status status = tl_context_open(NULL, &context, &error);
    for (int i = 0; status == TL_OK && i < 2; i++)
        status = load_and_compare(model, LOADING(.context = context, .threads = 2), right, &error);
    tl_context_close(context);
    return status;
}

static void any_call_may_fail(void **state) {
    (void)state;
    write_many("m", "t", 3, 3 * TL_MIB / 2, 8);
    tl_model *model = open_held("m");
    fail_each_call_in_turn(load_twice, model);
    tl_model_close(model);
}

static void freed_neighbours_serve_a_larger_tensor(void **state) {
    (void)state;
    tl_page_pool pool = {0};
    tl_pages parts[3];
    bool was_used = true;
    for (size_t i = 0; i < 3; i++)
        parts[i] = (tl_pages){tl_page_pool_take(&pool, TL_MIB, &was_used), TL_MIB};
    assert_false(was_used);
    for (size_t i = 0; i < 3; i++)
        tl_page_pool_give(&pool, parts[i * 2 % 3]);
    assert_ptr_equal(tl_page_pool_take(&pool, 3 * TL_MIB, &was_used), parts[0].data);
    assert_true(was_used && pool.bytes == 0);
    tl_page_pool_give(&pool, (tl_pages){parts[0].data, 3 * TL_MIB});
    tl_page_pool_shrink(&pool, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_EVERY_WAY(later_loads_set_nothing_up),
        TEST(a_readers_slices_open_and_start_nothing),
        TEST(what_is_idle_is_given_back),
        TEST(the_pool_is_bounded_and_tensors_outlive_it),
        TEST(a_stream_faults_in_its_budget_and_not_its_tensors),
        TEST(threads_share_one_while_it_expires_and_is_trimmed),
        TEST(a_forked_child_loads_and_frees_without_it),
        TEST(saves_share_its_threads),
        GPU_TEST(pinned_memory_streams_and_events_are_kept_and_go_during_a_capture),
        TEST(any_call_may_fail),
        TEST(freed_neighbours_serve_a_larger_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
