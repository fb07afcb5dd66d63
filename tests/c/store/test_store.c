/* The rules of a store, on each storage, and its bundles. */
#include "faults.h"
#include "stores.h"

#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static tl_storage *inner;
static tl_storage counting;
static struct {
    size_t gets, inserts, scans;
    tl_status insert_failure;
} calls;

static tl_status get(void *context, const char *space, tl_bytes key, tl_entry_callback callback,
                     void *callback_context, tl_error *failure) {
    calls.gets++;
    return inner->get(context, space, key, callback, callback_context, failure);
}

static tl_status put(void *context, const char *space, const tl_entry *entry, tl_error *failure) {
    calls.inserts++;
    return calls.insert_failure ? calls.insert_failure
                                : inner->insert(context, space, entry, failure);
}

static tl_status scan(void *context, const char *space, tl_entry_callback callback,
                      void *callback_context, tl_error *failure) {
    calls.scans++;
    return inner->scan(context, space, callback, callback_context, failure);
}

static int enter(void **state) {
    if (enter_scratch(state) != 0 || (*state ? tl_sqlite_storage_open(*state, &inner, NULL)
                                             : tl_memory_storage_open(&inner, NULL)) != TL_OK)
        return -1;
    counting = *inner;
    counting.get = get;
    counting.insert = put;
    counting.scan = scan;
    memset(&calls, 0, sizeof calls);
    return 0;
}

static int leave(void **state) {
    tl_storage_close(inner);
    return leave_scratch(state);
}

#define TEST_EACH_STORAGE(function)                                                                \
    {#function " (memory)", function, enter, leave, NULL}, {                                       \
#function " (SQLite)", function, enter, leave, "new/folder"                                \
    }

typedef struct word {
    char text[24];
} word;

static word numbered(const char *prefix, size_t number) {
    word word;
    snprintf(word.text, sizeof word.text, "%s%zu", prefix, number);
    return word;
}

static void reads_never_reach_the_storage(void **state) {
    (void)state;
    tl_store *store = open_store("s", &counting);
    for (size_t i = 0; i < 1000; i++)
        assert_ok(insert(store, numbered("k", i).text, numbered("v", i).text));
    assert_true(calls.inserts == 1000 && calls.gets == 0 && calls.scans == 1);
    tl_store_close(store);

    store = open_store("s", &counting);
    assert_int_equal(calls.scans, 2);
    for (size_t i = 0; i < 100000; i++)
        assert_true(holds(store, numbered("k", i % 1000).text, numbered("v", i % 1000).text));
    for (size_t i = 0; i < 1000; i++) {
        assert_true(holds(store, numbered("absent", i).text, NULL));
        assert_ok(insert(store, "k7", "v7"));
    }
    assert_int_equal(count_entries(store), 1000);
    assert_true(calls.inserts == 1000 && calls.gets == 0 && calls.scans == 2);
    tl_store_close(store);
}

/* Under strict seccomp, any system call but read, write and exit kills the process. */
static void a_lookup_makes_no_system_call(void **state) {
    (void)state;
    need_plain_build();
    tl_store *store = open_store("s", NULL);
    assert_ok(insert(store, "k", "v"));
    pid_t child = fork();
    if (child == 0) {
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0)
            _exit(2);
        syscall(SYS_exit, !(holds(store, "k", "v") && holds(store, "x", NULL) &&
                            count_entries(store) == 1 && insert(store, "k", "v") == TL_OK));
    }
    int status = -1;
    waitpid(child, &status, 0);
    tl_store_close(store);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 2) {
        print_message("skipped: strict seccomp is not available\n");
        skip();
    }
    assert_int_equal(status, 0);
}

static void the_first_writer_wins_and_replacing_is_explicit(void **state) {
    (void)state;
    tl_store *first = open_store("s", inner);
    tl_store *second = open_store("s", inner);
    const tl_entry *kept = NULL;
    assert_ok(insert(first, "k", "one"));
    assert_fails(tl_store_insert(second, bytes("k"), bytes("two"), &kept, &error),
                 TL_ERROR_CONFLICT, "\"k\" has another value");
    assert_true(has_value(kept, "one") && holds(second, "k", "one"));
    assert_fails(insert(first, "k", "three"), TL_ERROR_CONFLICT, "");

    assert_ok(insert(first, "same", "x"));
    assert_ok(insert(second, "same", "x"));

    assert_ok(tl_store_replace(second, bytes("k"), bytes("two"), &error));
    assert_true(holds(second, "k", "two") && holds(first, "k", "one") && has_value(kept, "one"));
    tl_store_close(first);
    tl_store_close(second);
}

static void a_sync_follows_other_writers_within_the_namespace(void **state) {
    (void)state;
    tl_store *writer = open_store("s", inner);
    tl_store *other = open_store("other", inner);
    assert_ok(insert(other, "stays", "theirs"));
    assert_ok(insert(writer, "stays", "1") || insert(writer, "goes", "2") ||
              insert(writer, "changes", "3"));
    tl_store *reader = open_store("s", inner);
    const tl_entry *unchanged = tl_store_find(reader, bytes("stays"));
    assert_ok(insert(writer, "comes", "4"));
    assert_ok(tl_store_purge_key(writer, bytes("goes"), &error));
    assert_ok(tl_store_purge_key(writer, bytes("never there"), &error));
    assert_ok(tl_store_replace(writer, bytes("changes"), bytes("5"), &error));
    assert_true(holds(writer, "goes", NULL) && holds(reader, "goes", "2"));

    assert_ok(tl_store_sync(reader, &error));
    assert_true(holds(reader, "comes", "4") && holds(reader, "changes", "5"));
    assert_true(holds(reader, "goes", NULL) && count_entries(reader) == 3);
    assert_ptr_equal(tl_store_find(reader, bytes("stays")), unchanged);

    assert_ok(tl_store_purge(writer, &error));
    assert_ok(tl_store_sync(reader, &error) || tl_store_sync(other, &error));
    assert_int_equal(count_entries(writer) + count_entries(reader), 0);
    assert_true(holds(other, "stays", "theirs"));
    assert_ok(insert(reader, "stays", "anew"));
    tl_store_close(writer);
    tl_store_close(reader);
    tl_store_close(other);
}

static void any_bytes_survive_a_bundle_and_an_import_displaces_nothing(void **state) {
    (void)state;
    tl_bytes odd = {"\0\xff'\"", 4};
    tl_storage *elsewhere = NULL;
    assert_ok(tl_memory_storage_open(&elsewhere, &error));
    tl_store *source = open_store("s", elsewhere);
    assert_ok(tl_store_insert(source, odd, (tl_bytes){0}, NULL, &error));
    assert_ok(tl_store_insert(source, (tl_bytes){0}, odd, NULL, &error));
    assert_ok(insert(source, "held", "theirs") || insert(source, "unseen", "theirs") ||
              insert(source, "néw\n", "theirs"));
    tl_bundle_counts counts;
    assert_ok(tl_store_export(source, "bundle", &counts, &error));
    assert_true(counts.taken == 5 && counts.skipped == 0 && counts.failed == 0);
    tl_store_close(source);
    tl_storage_close(elsewhere);

    tl_store *store = open_store("s", inner);
    tl_store *rival = open_store("s", inner);
    assert_ok(insert(store, "held", "ours") || insert(rival, "unseen", "ours"));
    assert_ok(tl_store_import(store, "bundle", &counts, &error));
    assert_true(counts.taken == 3 && counts.skipped == 2 && counts.failed == 0);
    assert_ok(tl_store_import(rival, "bundle", &counts, &error));
    assert_true(counts.taken == 0 && counts.skipped == 5);
    assert_true(holds(store, "held", "ours") && holds(store, "unseen", "ours"));
    assert_int_equal(tl_store_find(rival, odd)->value.size, 0);
    assert_memory_equal(tl_store_find(rival, bytes(""))->value.data, odd.data, odd.size);

    assert_int_equal(tl_store_find(rival, bytes("néw\n"))->origin, TL_ORIGIN_IMPORTED);
    assert_ok(insert(rival, "néw\n", "ours"));
    assert_int_equal(tl_store_find(rival, bytes("néw\n"))->origin, TL_ORIGIN_LOCAL);
    assert_fails(insert(store, "néw\n", "late"), TL_ERROR_CONFLICT, "néw\\n");
    tl_store_close(store);
    tl_store_close(rival);
}

#define OPENING "{\"tensorlift_bundle\": 1, \"namespace\": \"s\", \"entries\": ["
#define GOOD "{\"key\": \"k\", \"value_hex\": \"76\", \"later\": [1]}"

static void a_bad_bundle_adds_nothing_and_a_bad_entry_is_counted(void **state) {
    (void)state;
    static const char *const refused[][2] = {
        {"", "not a Tensorlift bundle"},
        {"{\"weight_map\": {}}", "not a Tensorlift bundle"},
        {"{\"tensorlift_bundle\": 2, ???", "newer Tensorlift"},
        {"{\"entries\": {}, \"namespace\": 7, \"tensorlift_bundle\": 2}", "newer Tensorlift"},
        {"{\"entries\": {}, \"tensorlift_bundle\": 1}", "byte 12: expected an array"},
        {"{\"entries\": [" GOOD "], \"namespace\": \"s\"}", "not a Tensorlift bundle"},
        {"{\"entries\": [" GOOD, "ends too early"},
        {"{\"tensorlift_bundle\": \"1\"}", "byte 22: expected a plain integer"},
        {"// Tuned\n" OPENING "]}", "not a Tensorlift bundle: at byte 0, expected an object"},
        {OPENING GOOD, "ends too early"},
        {"{\"tensorlift_bundle\": 1, \"entries\": [" GOOD "], \"namespace\": \"t\"}", "\"t\""},
    };
    tl_store *store = open_store("s", NULL);
    tl_bundle_counts counts;
    for (size_t i = 0; i < TL_COUNT_OF(refused); i++) {
        write_text("b", refused[i][0]);
        assert_int_not_equal(tl_store_import(store, "b", &counts, &error), TL_OK);
        assert_contains(error.message, refused[i][1]);
        assert_int_equal(count_entries(store) + counts.taken, 0);
    }
    assert_int_equal(truncate("b", 1L << 30), 0);
    assert_fails(tl_store_import(store, "b", NULL, &error), TL_ERROR_FORMAT, "256 MiB");
    assert_fails(tl_store_export(store, ".", NULL, &error), TL_ERROR_IO, "this is a folder");

    write_text("b",
               OPENING "7, {\"key\": \"x\"}, {\"key_hex\": \"zz\", \"value\": \"\"}," GOOD "]}");
    assert_fails(tl_store_import(store, "b", &counts, &error), TL_ERROR_FORMAT, "b: an entry");
    assert_true(counts.taken == 1 && counts.failed == 3 && holds(store, "k", "v"));
    tl_store_close(store);
}

static void a_bundle_s_members_may_come_in_any_order(void **state) {
    (void)state;
    static const char *const members[] = {
        "\"tensorlift_bundle\": 1", "\"namespace\": \"s\"",
        "\"entries\": [{\"later\": {}, \"value\": \"w\", \"key_hex\": \"6c\"}, " GOOD "]"};
    tl_store *store = open_store("s", NULL);
    for (size_t first = 0; first < 3; first++) {
        for (size_t step = 1; step < 3; step++) {
            char text[256];
            snprintf(text, sizeof text, "{\"about\": [], %s, %s, %s}", members[first],
                     members[(first + step) % 3], members[(first + 2 * step) % 3]);
            write_text("b", text);
            assert_ok(tl_store_import(store, "b", NULL, &error));
            assert_true(holds(store, "k", "v") && holds(store, "l", "w"));
            assert_ok(tl_store_purge(store, &error));
        }
    }
    tl_store_close(store);
}

static void a_failing_storage_and_wrong_arguments_change_nothing(void **state) {
    (void)state;
    tl_store *store = open_store("s", &counting);
    calls.insert_failure = TL_ERROR_FULL;
    assert_fails(insert(store, "k", "v"), TL_ERROR_FULL, "the storage failed");
    calls.insert_failure = TL_ERROR_CONFLICT;
    assert_fails(insert(store, "k", "v"), TL_ERROR_IO, "a key that it does not have");
    assert_fails(tl_store_replace(store, (tl_bytes){"", 1 << 20}, bytes(""), &error),
                 TL_ERROR_ARGUMENT, "64 KiB");
    assert_int_equal(count_entries(store), 0);
    tl_store_close(store);
    assert_fails(tl_store_open("", inner, &store, &error), TL_ERROR_ARGUMENT, "namespace");
    counting.purge = NULL;
    assert_fails(tl_store_open("s", &counting, &store, &error), TL_ERROR_ARGUMENT, "functions");
}

static atomic_bool is_written;

static void check_entry(void *wrong, const tl_entry *entry) {
    *(bool *)wrong |= entry->value.size != entry->key.size ||
                      memcmp((const char *)entry->value.data + 1, (const char *)entry->key.data + 1,
                             entry->key.size - 1) != 0;
}

static void *read_until_written(void *store) {
    bool wrong = false;
    for (size_t i = 0; !is_written; i++) {
        const tl_entry *entry = tl_store_find(store, bytes(numbered("k", i % 500).text));
        if (entry)
            check_entry(&wrong, entry);
        wrong |= !holds(store, "k", "v");
        if (i % 1000 == 0)
            tl_store_visit(store, check_entry, &wrong);
    }
    return wrong ? store : NULL;
}

static void readers_see_whole_entries_while_a_writer_works(void **state) {
    (void)state;
    tl_store *store = open_store("s", inner);
    assert_ok(insert(store, "k", "v"));
    pthread_t readers[3];
    is_written = false;
    for (size_t i = 0; i < TL_COUNT_OF(readers); i++)
        pthread_create(&readers[i], NULL, read_until_written, store);
    for (size_t i = 0; i < 500; i++) {
        assert_ok(insert(store, numbered("k", i).text, numbered("v", i).text));
        assert_ok(tl_store_replace(store, bytes(numbered("k", i / 2).text),
                                   bytes(numbered("w", i / 2).text), &error));
        assert_ok(tl_store_purge_key(store, bytes(numbered("k", i / 3).text), &error));
        assert_ok(i % 50 ? TL_OK : tl_store_sync(store, &error));
    }
    is_written = true;
    for (size_t i = 0; i < TL_COUNT_OF(readers); i++) {
        void *wrong = NULL;
        pthread_join(readers[i], &wrong);
        assert_null(wrong);
    }
    tl_store_close(store);
}

static tl_status use_a_store(const void *context, bool *right) {
    (void)context;
    tl_store *store = NULL;
    tl_status status = tl_store_open("s", NULL, &store, &error);
    if (status == TL_OK)
        status = tl_store_purge(store, &error);
    for (size_t i = 0; i < 10 && status == TL_OK; i++) {
        status = insert(store, numbered("k", i).text, "v");
        *right &= holds(store, numbered("k", i).text, status == TL_OK ? "v" : NULL);
    }
    if (status == TL_OK)
        status = tl_store_export(store, "bundle", NULL, &error);
    if (status == TL_OK)
        status = tl_store_purge_key(store, bytes("k3"), &error);
    if (status == TL_OK)
        status = tl_store_import(store, "bundle", NULL, &error);
    if (status == TL_OK)
        status = tl_store_sync(store, &error);
    *right &= status != TL_OK || count_entries(store) == 10;
    tl_store_close(store);
    return status;
}

static void every_call_may_fail(void **state) {
    (void)state;
    fail_each_call_in_turn(use_a_store, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_EACH_STORAGE(reads_never_reach_the_storage),
        TEST(a_lookup_makes_no_system_call),
        TEST_EACH_STORAGE(the_first_writer_wins_and_replacing_is_explicit),
        TEST_EACH_STORAGE(a_sync_follows_other_writers_within_the_namespace),
        TEST_EACH_STORAGE(any_bytes_survive_a_bundle_and_an_import_displaces_nothing),
        TEST(a_bad_bundle_adds_nothing_and_a_bad_entry_is_counted),
        TEST(a_bundle_s_members_may_come_in_any_order),
        TEST_EACH_STORAGE(a_failing_storage_and_wrong_arguments_change_nothing),
        TEST_EACH_STORAGE(readers_see_whole_entries_while_a_writer_works),
        TEST(every_call_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
