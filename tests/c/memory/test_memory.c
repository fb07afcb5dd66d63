#include "fixture.h"

#include <pthread.h>
#include <sys/prctl.h>

#include "memory/copy.h"

/* Reads a size such as "VmHWM" from a file in /proc. */
static uint64_t process_size(const char *path, const char *key) {
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    uint64_t size = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (strncmp(line, key, strlen(key)) == 0)
            size = strtoull(line + strlen(key) + 1, NULL, 10) * TL_KIB;
    }
    fclose(file);
    return size;
}

static uint64_t reset_peak(void) {
    write_text("/proc/self/clear_refs", "5");
    return process_size("/proc/self/status", "VmHWM");
}

static void a_freed_tensor_gives_its_pages_back_while_its_neighbours_live(void **state) {
    (void)state;
    write_many("m", "t", 3, 5000001, 8);
    tl_tensors *tensors = load("m", NULL);
    tl_tensor *middle = tl_tensors_take(tensors, 1);
    void *data = tl_tensor_data(middle);
    assert_true(resident_bytes(data, 5000001) >= 5000001);
    tl_tensor_free(middle);
    assert_in_range(resident_bytes(data, 5000001), 0, 2 * (size_t)getpagesize());
    assert_true(has_right_bytes(tl_tensors_get(tensors, 0)));
    assert_true(has_right_bytes(tl_tensors_get(tensors, 2)));
    tl_tensors_free(tensors);
}

enum {
    TINY_COUNT = 6000,
    THREAD_COUNT = 3,
};

static void *free_a_share(void *first) {
    tl_tensor **tensors = first;
    bool right = true;
    for (size_t i = 0; i < TINY_COUNT - THREAD_COUNT; i += THREAD_COUNT) {
        right &= has_right_bytes(tensors[i]);
        tl_tensor_free(tensors[i]);
    }
    return right ? first : NULL;
}

static void a_shared_page_goes_with_its_last_tensor_on_any_thread(void **state) {
    (void)state;
    write_many("m", "t", TINY_COUNT, 1500, 8);
    tl_tensors *set = load("m", NULL);
    static tl_tensor *tensors[TINY_COUNT];
    for (size_t i = 0; i < TINY_COUNT - THREAD_COUNT; i++)
        tensors[i] = tl_tensors_take(set, i);
    void *start = tl_tensor_data(tensors[0]);
    pthread_t threads[THREAD_COUNT];
    for (size_t i = 0; i < THREAD_COUNT; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, free_a_share, &tensors[i]), 0);
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_in_range(resident_bytes(start, (size_t)TINY_COUNT * 1536), 1, 3 * (size_t)getpagesize());
    assert_true(has_right_bytes(tl_tensors_get(set, TINY_COUNT - THREAD_COUNT)));
    tl_tensors_free(set);
}

static void uses_huge_pages_and_works_without_them(void **state) {
    (void)state;
    need_real_kernel();
    need_plain_build();
    char setting[128] = "[never]";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "r");
    if (!file || !fgets(setting, sizeof setting, file) || fclose(file) ||
        strstr(setting, "[never]"))
        skip();
    write_many("m", "t", 100, 300000, 8);
    for (int off = 0; off <= 1; off++) {
        assert_int_equal(prctl(PR_SET_THP_DISABLE, off, 0, 0, 0), 0);
        uint64_t before = process_size("/proc/self/smaps_rollup", "AnonHugePages");
        tl_tensors *tensors = load("m", NULL);
        assert_int_equal(process_size("/proc/self/smaps_rollup", "AnonHugePages") > before, !off);
        assert_true(has_right_bytes(tl_tensors_get(tensors, 99)));
        tl_tensors_free(tensors);
    }
    prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
}

static void peak_memory_is_the_tensors_or_the_budget_and_a_little(void **state) {
    need_plain_build();
    tl_load_options options = options_for(state);
    write_many("m", "t", 15000, 20000, 8);
    seam.cpus = 100;
    uint64_t before = reset_peak();
    uint64_t bytes = load_and_check("m", &options).bytes;
    assert_in_range(process_size("/proc/self/status", "VmHWM") - before, 1, bytes + 96 * TL_MIB);

    before = reset_peak();
    options.budget = 16 * TL_MIB;
    tl_model *model = open_model("m");
    tl_stream *stream = NULL;
    tl_tensor *tensor = NULL;
    assert_ok(tl_stream_open(model, &options, &stream, &error));
    do {
        assert_ok(tl_stream_next(stream, &tensor, &error));
        tl_tensor_free(tensor);
    } while (tensor);
    assert_in_range(process_size("/proc/self/status", "VmHWM") - before, 0,
                    options.budget + 96 * TL_MIB);
    tl_stream_close(stream);
    tl_model_close(model);
}

static void a_non_temporal_copy_is_a_memmove_at_any_alignment_and_overlap(void **state) {
    (void)state;
    static unsigned char ours[128 * TL_KIB];
    static unsigned char theirs[sizeof ours];
    for (size_t i = 0; i < sizeof ours; i++)
        ours[i] = theirs[i] = (unsigned char)(i * i / 7);
    for (size_t i = 0; i < 700; i++) {
        size_t to = i * 7919 % (80 * TL_KIB);
        size_t from = i * 104729 % (80 * TL_KIB);
        size_t size = 15 * TL_KIB + 13 * i;
        tl_copy_non_temporal(ours + to, ours + from, size);
        memmove(theirs + to, theirs + from, size);
        assert_memory_equal(ours, theirs, sizeof ours);
        for (size_t at = 0; at < size; at++)
            ours[to + at] = theirs[to + at] += (unsigned char)(at / 3 + i);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_freed_tensor_gives_its_pages_back_while_its_neighbours_live),
        TEST(a_shared_page_goes_with_its_last_tensor_on_any_thread),
        TEST(a_non_temporal_copy_is_a_memmove_at_any_alignment_and_overlap),
        TEST(uses_huge_pages_and_works_without_them),
        TEST_EVERY_WAY(peak_memory_is_the_tensors_or_the_budget_and_a_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
