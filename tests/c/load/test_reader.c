#include "checkpoint.h"
#include "faults.h"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum {
    COUNT = 120,
    SIZE = 300000,
};

static tl_reader *open_reader(const tl_load_options *options) {
    tl_model *model = NULL;
    tl_reader *reader = NULL;
    assert_ok(tl_model_open("m", &(tl_model_options){sizeof(tl_model_options), .hold_files = true},
                            &model, &error));
    assert_ok(tl_reader_open(model, options, &reader, &error));
    tl_model_close(model);
    return reader;
}

static tl_status get(tl_reader *reader, size_t number, tl_tensor **tensor, tl_error *failure) {
    char name[32];
    snprintf(name, sizeof name, "t%zu", number);
    return tl_reader_get(reader, &(tl_request){sizeof(tl_request), .name = tl_text_of(name)},
                         tensor, failure);
}

static bool gets_right(tl_reader *reader, size_t number) {
    tl_tensor *tensor = NULL;
    bool right = get(reader, number, &tensor, NULL) == TL_OK && has_right_bytes(tensor) &&
                 strtoul(tl_tensor_describe(tensor)->name.data + 1, NULL, 10) == number;
    tl_tensor_free(tensor);
    return right;
}

typedef struct walker {
    tl_reader *reader;
    uint64_t seed;
    bool right;
} walker;

static void *walk(void *argument) {
    walker *walker = argument;
    for (size_t steps = 0, at = 0; steps < COUNT; steps++) {
        walker->right &= gets_right(walker->reader, at);
        bool jumps = random_below(&walker->seed, 12) == 0;
        at = (at + (jumps ? random_below(&walker->seed, COUNT) : random_below(&walker->seed, 3))) %
             COUNT;
    }
    return NULL;
}

static void threads_that_skip_jump_and_repeat_get_the_right_bytes(void **state) {
    tl_load_options options = options_for(state);
    write_many("m", "t", COUNT, 70001, 8);
    for (uint64_t round = 0; round < 6; round++) {
        options.budget = round % 2 ? 200000 : 0;
        tl_reader *reader = open_reader(&options);
        walker walkers[3];
        pthread_t threads[3];
        for (size_t i = 0; i <= round / 2; i++) {
            walkers[i] = (walker){reader, 1000 * (round * 3 + i), true};
            assert_int_equal(pthread_create(&threads[i], NULL, walk, &walkers[i]), 0);
        }
        for (size_t i = 0; i <= round / 2; i++)
            pthread_join(threads[i], NULL);
        tl_reader_close(reader);
        for (size_t i = 0; i <= round / 2; i++)
            assert_true(walkers[i].right);
    }
}

static void lone_requests_read_about_their_own_bytes(void **state) {
    tl_load_options options = options_for(state);
    need_disk();
    write_many("m", "t", COUNT, SIZE, 8);
    evict("m", 0, 0);
    tl_reader *reader = open_reader(&options);
    for (size_t number = 20; number < 100; number += 20)
        assert_true(gets_right(reader, number));
    tl_reader_close(reader);
    assert_true(cached_bytes("m") + (uint64_t)seam.bytes_read / 2 < 8 * SIZE);
}

static int compare_names(const void *left, const void *right) {
    char names[2][32];
    snprintf(names[0], sizeof *names, "%zu", *(const size_t *)left);
    snprintf(names[1], sizeof *names, "%zu", *(const size_t *)right);
    return strcmp(names[0], names[1]);
}

/* The small tensors of a window share reads, which tells it from lone requests. */
static void either_order_of_names_is_read_ahead(void **state) {
    (void)state;
    size_t order[1000];
    write_many("m", "t", TL_COUNT_OF(order), 5000, 8);
    for (int by_digits = 0; by_digits <= 1; by_digits++) {
        for (size_t i = 0; i < TL_COUNT_OF(order); i++)
            order[i] = i;
        if (by_digits)
            qsort(order, TL_COUNT_OF(order), sizeof *order, compare_names);
        tl_reader *reader = open_reader(NULL);
        seam.reads = 0;
        for (size_t i = 0; i < TL_COUNT_OF(order); i++)
            assert_true(gets_right(reader, order[i]));
        tl_reader_close(reader);
        assert_in_range(seam.reads, 1, by_digits ? 300 : 60);
    }
}

static void small_requests_do_not_drag_their_large_neighbours_in(void **state) {
    (void)state;
    spec tensors[21] = {{0}};
    char names[20][8];
    for (size_t i = 0; i < 20; i++) {
        snprintf(names[i], sizeof *names, "t%zu", i);
        tensors[i] = (spec)BYTES(names[i], i % 2 ? TL_MIB : 100);
    }
    write_model("m", tensors, 8);
    tl_reader *reader = open_reader(NULL);
    for (size_t i = 0; i < 20; i += 2)
        assert_true(gets_right(reader, i));
    tl_reader_close(reader);
    assert_true(seam.bytes_read < 100000);
}

static void a_tensor_that_is_asked_for_twice_shares_nothing(void **state) {
    tl_load_options options = options_for(state);
    write_many("m", "t", 10, SIZE, 8);
    tl_reader *reader = open_reader(&options);
    tl_tensor *held[10];
    for (size_t i = 0; i < 10; i++) {
        assert_ok(get(reader, i, &held[i], &error));
        memset(tl_tensor_data(held[i]), 7, SIZE);
        assert_true(gets_right(reader, i));
    }
    tl_reader_close(reader);
    for (size_t i = 0; i < 10; i++) {
        const unsigned char *data = tl_tensor_data(held[i]);
        assert_true(data[0] == 7 && memcmp(data, data + 1, SIZE - 1) == 0);
        tl_tensor_free(held[i]);
    }
}

static void a_held_file_outlasts_its_name_but_not_its_readers(void **state) {
    tl_load_options options = options_for(state);
    options.engine = options.engine == TL_ENGINE_MAP ? TL_ENGINE_MAP : TL_ENGINE_AUTO;
    write_many("m", "t", 10, SIZE, 8);
    tl_reader *reader = open_reader(&options);
    assert_ok(save_checkpoint("m", 1, 10, NULL));
    tl_tensor *tensor = NULL;
    for (size_t i = 0; i < 10; i++)
        assert_true(gets_right(reader, i));
    assert_fails(get(reader, 10, &tensor, &error), TL_ERROR_NOT_FOUND, "no tensor \"t10\"");
    assert_ok(get(reader, 0, &tensor, &error));
    tl_reader_close(reader);
    assert_int_equal(seam.open_files, 0);
    tl_tensor_free(tensor);
}

static void held_files_leave_half_of_the_descriptors(void **state) {
    (void)state;
    write_many("m", "t", 1, 8, 8);
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, before.rlim_max});
    tl_reader *readers[200];
    for (size_t i = 0; i < TL_COUNT_OF(readers); i++)
        readers[i] = open_reader(NULL);
    assert_in_range(seam.open_files, 1, 32);
    for (size_t i = TL_COUNT_OF(readers); i-- > 0; tl_reader_close(readers[i]))
        assert_true(gets_right(readers[i], 0));
    setrlimit(RLIMIT_NOFILE, &before);
}

static void a_forked_child_can_use_a_reader_that_is_reading_ahead(void **state) {
    tl_load_options options = options_for(state);
    options.budget = 2 * (uint64_t)SIZE;
    write_many("m", "t", 40, SIZE, 8);
    tl_reader *reader = open_reader(&options);
    for (size_t i = 0; i < 20; i++)
        assert_true(gets_right(reader, i));
    pid_t child = fork();
    if (child == 0)
        _exit(!gets_right(reader, 20) || !gets_right(reader, 21));
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    tl_reader_close(reader);
    assert_int_equal(status, 0);
}

static tl_status read_in_order(const void *options, bool *right) {
    tl_model *model = NULL;
    tl_reader *reader = NULL;
    tl_status status = tl_model_open(
        "m", &(tl_model_options){sizeof(tl_model_options), .hold_files = true}, &model, &error);
    status = status == TL_OK ? tl_reader_open(model, options, &reader, &error) : status;
    for (size_t i = 0; status == TL_OK && i < 8; i += i == 3 ? 2 : 1) {
        tl_tensor *tensor = NULL;
        status = get(reader, i, &tensor, &error);
        *right &= status != TL_OK || has_right_bytes(tensor);
        tl_tensor_free(tensor);
    }
    tl_reader_close(reader);
    tl_model_close(model);
    return status;
}

static void every_fault_in_a_reader_is_an_error_or_harmless(void **state) {
    tl_load_options options = options_for(state);
    options.request_size = 128 * TL_KIB;
    options.threads = 2;
    write_many("m", "t", 10, 70000, 8);
    fail_each_call_in_turn(read_in_order, &options);
}

static void count_damage(void *count, const tl_tensor_info *tensor, const char *message) {
    (void)tensor, (void)message;
    ++*(int *)count;
}

static void a_damaged_tensor_is_reported_once_and_when_it_is_asked_for(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 1, 5000, SAVING(.checksum = true)));
    tl_model *model = open_model("m");
    flip_bit("m", tl_header_data_offset(tl_model_shard(model, 0)->header) +
                      tl_model_find(model, tl_text_of("e"))->offset);
    tl_model_close(model);
    int count = 0;
    tl_reader *reader =
        open_reader(&(tl_load_options){sizeof(tl_load_options), .verify = true,
                                       .on_damage = count_damage, .damage_context = &count});
    for (char name[] = "a"; name[0] <= 'f'; name[0]++) {
        tl_tensor *tensor = NULL;
        tl_request request = {sizeof request, .name = tl_text_of(name)};
        assert_int_equal(tl_reader_get(reader, &request, &tensor, &error),
                         name[0] == 'e' ? TL_ERROR_DAMAGED : TL_OK);
        assert_int_equal(count, name[0] >= 'e');
        tl_tensor_free(tensor);
    }
    tl_reader_close(reader);
}

static void a_held_file_is_read_directly_after_it_is_replaced(void **state) {
    (void)state;
    need_disk();
    write_many("m", "t", 4, TL_MIB, 8);
    tl_model *model = NULL;
    assert_ok(tl_model_open("m", &(tl_model_options){sizeof(tl_model_options), .hold_files = true},
                            &model, &error));
    write_text("other", "no model");
    assert_int_equal(rename("other", "m"), 0);
    tl_load_options direct = {sizeof direct, .engine = TL_ENGINE_THREADS, .cache = TL_CACHE_BYPASS};
    tl_tensors *tensors = NULL;
    assert_ok(tl_load(model, &direct, &tensors, &error));
    assert_true(has_right_bytes(tl_tensors_get(tensors, 3)));
    assert_true(tl_tensors_report(tensors)->direct_bytes >= 4 * TL_MIB);
    tl_tensors_free(tensors);
    tl_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_EVERY_WAY(threads_that_skip_jump_and_repeat_get_the_right_bytes),
        TEST_EVERY_WAY(lone_requests_read_about_their_own_bytes),
        TEST(either_order_of_names_is_read_ahead),
        TEST(small_requests_do_not_drag_their_large_neighbours_in),
        TEST_EVERY_WAY(a_tensor_that_is_asked_for_twice_shares_nothing),
        TEST_EVERY_WAY(a_held_file_outlasts_its_name_but_not_its_readers),
        TEST(held_files_leave_half_of_the_descriptors),
        TEST_EVERY_WAY(a_forked_child_can_use_a_reader_that_is_reading_ahead),
        TEST_EVERY_WAY(every_fault_in_a_reader_is_an_error_or_harmless),
        TEST(a_damaged_tensor_is_reported_once_and_when_it_is_asked_for),
        TEST(a_held_file_is_read_directly_after_it_is_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
