#include "checkpoint.h"

#include <pthread.h>

static uint64_t put(tl_sink *sink, const char *text) {
    uint64_t offset = UINT64_MAX;
    assert_ok(tl_sink_write(sink, text, strlen(text), &offset, &error));
    return offset;
}

static void assert_file_holds(const char *path, const void *bytes, size_t size) {
    size_t found = 0;
    char *content = read_file(path, &found);
    assert_int_equal(found, size);
    assert_true(memcmp(content, bytes, size) == 0);
    free(content);
}

static tl_sink *open_file(size_t alignment, tl_file_sink_options options) {
    tl_sink *sink = NULL;
    options.struct_size = sizeof options;
    assert_ok(tl_file_sink_open("f", alignment, &options, &sink, &error));
    return sink;
}

static void a_buffer_aligns_addresses_and_zeroes_the_gaps(void **state) {
    (void)state;
    _Alignas(TL_SINK_ALIGNMENT) unsigned char memory[200];
    memset(memory, 0xFF, sizeof memory);
    tl_buffer_sink storage;
    tl_sink *sink = NULL;
    seam.failing_call = 1;
    assert_ok(tl_buffer_sink_init(&storage, memory + 3, 190, TL_SINK_ALIGNMENT, &sink, &error));
    assert_int_equal(put(sink, ""), 0);
    assert_int_equal(put(sink, "abc"), 61);
    assert_int_equal(put(sink, ""), 64);
    assert_int_equal(put(sink, "de"), 125);
    assert_int_equal(tl_sink_used(sink), 127);
    assert_int_equal(tl_buffer_sink_capacity(&storage), 190);
    assert_ok(tl_sink_close(sink, &error));
    assert_int_equal(seam.calls, 0); /* It neither allocated nor called the system. */
    unsigned char expected[131] = {0xFF, 0xFF, 0xFF, [64] = 'a', 'b', 'c', [128] = 'd', 'e', 0xFF};
    assert_memory_equal(memory, expected, sizeof expected);
}

static void a_write_that_does_not_fit_changes_nothing_and_an_exact_fit_succeeds(void **state) {
    (void)state;
    _Alignas(8) char memory[16] = "................";
    tl_buffer_sink storage;
    tl_sink *sink = NULL;
    uint64_t offset = 77;
    assert_ok(tl_buffer_sink_init(&storage, memory, 12, 8, &sink, &error));
    put(sink, "a");
    assert_fails(tl_sink_write(sink, "12345", 5, &offset, &error), TL_ERROR_FULL, "of 13 bytes");
    assert_fails(tl_sink_write(sink, "1", SIZE_MAX, &offset, &error), TL_ERROR_FULL, "not fit");
    assert_fails(tl_sink_write_at(sink, 11, "12", 2, &error), TL_ERROR_FULL, "not fit");
    assert_fails(tl_sink_write_at(sink, UINT64_MAX, "12", 2, &error), TL_ERROR_FULL, "not fit");
    assert_memory_equal(memory, "a...............", 16);
    assert_int_equal(offset, 77);
    assert_int_equal(tl_sink_used(sink), 1);
    assert_int_equal(put(sink, "1234"), 8);
    assert_int_equal(put(sink, ""), 12);
    assert_ok(tl_sink_write_at(sink, 3, "x", 1, &error));
    assert_memory_equal(memory, "a\0\0x\0\0\0\0001234....", 16);

    tl_buffer_sink_reset(&storage);
    assert_int_equal(tl_sink_used(sink), 0);
    assert_int_equal(put(sink, "b"), 0);
}

static void an_alignment_is_a_power_of_two(void **state) {
    (void)state;
    static const size_t wrong[] = {0, 3, 48, SIZE_MAX};
    char memory[8];
    tl_buffer_sink storage;
    tl_sink *sink = NULL;
    for (size_t i = 0; i < TL_COUNT_OF(wrong); i++) {
        assert_fails(tl_buffer_sink_init(&storage, memory, 8, wrong[i], &sink, &error),
                     TL_ERROR_ARGUMENT, "power of two");
        assert_fails(tl_file_sink_open("f", wrong[i], NULL, &sink, &error), TL_ERROR_ARGUMENT,
                     "power of two");
    }
    assert_string_equal(list_folder("."), "");
    assert_ok(tl_buffer_sink_init(&storage, memory, 8, (size_t)1 << 63, &sink, &error));
    assert_fails(tl_sink_write(sink, "a", 1, NULL, &error), TL_ERROR_FULL, "not fit");
    assert_ok(tl_buffer_sink_init(&storage, NULL, 0, 1, &sink, &error));
    assert_int_equal(put(sink, ""), 0);
    assert_fails(tl_sink_write(sink, "a", 1, NULL, &error), TL_ERROR_FULL, "not fit");
}

static void a_file_keeps_the_same_contract(void **state) {
    (void)state;
    write_text("f", "an older and longer text");
    tl_sink *sink = open_file(8, (tl_file_sink_options){.expected_size = TL_MIB, .durable = true});
    assert_int_equal(put(sink, "abc"), 0);
    assert_int_equal(put(sink, ""), 3);
    assert_int_equal(put(sink, "de"), 8);
    assert_ok(tl_sink_write_at(sink, 5, "x", 1, &error));
    assert_int_equal(tl_sink_used(sink), 10);
    assert_ok(tl_sink_close(sink, &error));
    assert_file_holds("f", "abc\0\0x\0\0de", 10);
}

static void a_failed_write_to_a_file_leaves_nothing_behind(void **state) {
    (void)state;
    tl_sink *sink = open_file(4, (tl_file_sink_options){0});
    put(sink, "a");
    seam.full_at = 9;
    assert_fails(tl_sink_write(sink, "0123456789", 10, NULL, &error), TL_ERROR_FULL,
                 "/f: cannot write: No space");
    assert_int_equal(tl_sink_used(sink), 1);
    assert_int_equal(put(sink, "b"), 4);
    assert_int_equal(put(sink, "c"), 8);
    assert_ok(tl_sink_close(sink, &error));
    assert_file_holds("f", "a\0\0\0b\0\0\0c", 9);
}

static void a_failed_close_is_reported(void **state) {
    (void)state;
    tl_sink *sink = open_file(1, (tl_file_sink_options){0});
    put(sink, "a");
    seam.close = EDQUOT;
    assert_fails(tl_sink_close(sink, &error), TL_ERROR_FULL, "/f: cannot close the file");
}

enum {
    WRITERS = 4,
    SHARE = 700001, /* So that neighbours meet inside a page. */
};

typedef struct share {
    tl_sink *sink;
    const unsigned char *bytes;
    size_t offset;
    tl_status status;
} share;

static void *write_share(void *argument) {
    share *share = argument;
    share->status =
        tl_sink_write_at(share->sink, share->offset, share->bytes + share->offset, SHARE, NULL);
    return NULL;
}

static void write_in_parallel(void) {
    checkpoint *source = make_checkpoint(1, SHARE);
    tl_sink *sink =
        open_file(1, (tl_file_sink_options){.expected_size = 4 * TL_MIB, .direct = true});
    pthread_t threads[WRITERS];
    share shares[WRITERS];
    for (size_t i = 0; i < WRITERS; i++) {
        shares[i] = (share){sink, source->memory, i * SHARE, TL_OK};
        assert_int_equal(pthread_create(&threads[i], NULL, write_share, &shares[i]), 0);
    }
    for (size_t i = 0; i < WRITERS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(shares[i].status, TL_OK);
    }
    assert_ok(tl_sink_close(sink, &error));
    assert_file_holds("f", source->memory, (size_t)WRITERS * SHARE);
    evict("f", 0, 0);
    assert_file_holds("f", source->memory, (size_t)WRITERS * SHARE);
    free(source);
}

static void threads_write_directly_at_any_alignment(void **state) {
    (void)state;
    need_disk();
    write_in_parallel();
    assert_true(seam.direct_bytes_written > 0.9 * WRITERS * SHARE);
}

static void a_mount_that_refuses_the_fast_path_gets_plain_writes(void **state) {
    (void)state;
    seam.fallocate = EOPNOTSUPP;
    seam.direct_write = EINVAL;
    write_in_parallel();
    seam.direct_open = EINVAL;
    seam.longest_write = 100001;
    write_in_parallel();
    assert_int_equal(seam.direct_bytes_written, 0);
}

static void only_a_regular_file_can_be_a_file_sink(void **state) {
    (void)state;
    tl_sink *sink = NULL;
    assert_fails(tl_file_sink_open(".", 1, NULL, &sink, &error), TL_ERROR_IO, "directory");
    assert_fails(tl_file_sink_open("no/f", 1, NULL, &sink, &error), TL_ERROR_NOT_FOUND, "/no/f");
    assert_null(sink);
}

static void a_callback_gets_the_bytes_and_its_errors_come_back(void **state) {
    (void)state;
    tape tape = {.alignment = 4};
    tl_sink *sink = open_tape(&tape, ONLY_APPENDS);
    assert_int_equal(put(sink, "a"), 0);
    assert_int_equal(put(sink, ""), 1);
    assert_int_equal(put(sink, "b"), 4);
    assert_fails(tl_sink_write_at(sink, 0, "c", 1, &error), TL_ERROR_UNSUPPORTED, "only appends");
    tape.failure = EPIPE;
    assert_fails(tl_sink_write(sink, "c", 1, NULL, &error), TL_ERROR_IO, "Broken pipe");
    assert_int_equal(tl_sink_used(sink), 5);
    assert_fails(tl_sink_close(sink, &error), TL_ERROR_IO, "cannot close the sink");
    assert_int_equal(tape.closes, 1);
    assert_memory_equal(tape.bytes, "a\0\0\0b", 5);
    free(tape.bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_buffer_aligns_addresses_and_zeroes_the_gaps),
        TEST(a_write_that_does_not_fit_changes_nothing_and_an_exact_fit_succeeds),
        TEST(an_alignment_is_a_power_of_two),
        TEST(a_file_keeps_the_same_contract),
        TEST(a_failed_write_to_a_file_leaves_nothing_behind),
        TEST(a_failed_close_is_reported),
        TEST(threads_write_directly_at_any_alignment),
        TEST(a_mount_that_refuses_the_fast_path_gets_plain_writes),
        TEST(only_a_regular_file_can_be_a_file_sink),
        TEST(a_callback_gets_the_bytes_and_its_errors_come_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
