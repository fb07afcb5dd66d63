/* The SQLite storage among processes, versions and mounts. */
#include "stores.h"

#include <pthread.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
    PROCESSES = 16,
    KEYS = 150,
};

/* For each process and key, the value that its insert came back with, or 0. */
typedef char ledger[PROCESSES][KEYS];

static void insert_all(ledger *told, int process) {
    tl_store *store = NULL;
    if (tl_store_open("s", NULL, &store, NULL) != TL_OK)
        _exit(1);
    for (int i = 0; i < KEYS; i++) {
        int key = (i + process / 2 * 17) % KEYS;
        const tl_entry *kept = NULL;
        if (process % 4 == 0 && i == 10 + process)
            ualarm(50 * (unsigned)process + 1, 0); /* It ends the process inside some insert. */
        tl_store_insert(store, (tl_bytes){&key, sizeof key},
                        (tl_bytes){&(char){(char)('a' + process)}, 1}, &kept, NULL);
        if (!kept)
            _exit(1);
        (*told)[process][key] = *(const char *)kept->value.data;
    }
    if (process % 4 == 0)
        pause();
    tl_store_close(store);
    _exit(0);
}

static void sixteen_processes_agree_though_some_are_killed(void **state) {
    (void)state;
    ledger *told =
        mmap(NULL, sizeof *told, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) {
        if ((children[i] = fork()) == 0)
            insert_all(told, i);
    }
    for (int i = 0, status = 0; i < PROCESSES; i++) {
        waitpid(children[i], &status, 0);
        assert_int_equal(status, i % 4 == 0 ? SIGALRM : 0);
    }
    tl_store *store = open_store("s", NULL);
    assert_int_equal(count_entries(store), KEYS);
    for (int key = 0; key < KEYS; key++) {
        char value = *(const char *)tl_store_find(store, (tl_bytes){&key, sizeof key})->value.data;
        for (int i = 0; i < PROCESSES; i++)
            assert_true((*told)[i][key] == value || (i % 4 == 0 && (*told)[i][key] == 0));
    }
    tl_store_close(store);
    munmap(told, sizeof *told);
}

static atomic_bool has_forked;

static void *write_until_forked(void *store) {
    for (int i = 0; !has_forked; i++)
        tl_store_replace(store, bytes("k"), (tl_bytes){&i, sizeof i}, NULL);
    return NULL;
}

/* Returns the child's status. A child that hangs dies of its alarm. */
static int insert_in_a_child(int key) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        tl_store *store = NULL;
        tl_status status = tl_store_open("child", NULL, &store, NULL);
        if (status == TL_OK)
            status = tl_store_insert(store, (tl_bytes){&key, sizeof key}, bytes(""), NULL, NULL);
        _exit((int)status);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void a_child_has_a_store_whatever_its_parent_was_doing(void **state) {
    (void)state;
    need_plain_build();
    tl_store *store = open_store("s", NULL);
    pthread_t writer;
    pthread_create(&writer, NULL, write_until_forked, store);
    for (int i = 0; i < 30; i++)
        assert_int_equal(insert_in_a_child(i), TL_OK);
    has_forked = true;
    pthread_join(writer, NULL);
    tl_store_close(store);
    store = open_store("child", NULL);
    assert_int_equal(count_entries(store), 30);
    tl_store_close(store);

    sqlite3_mutex *held = sqlite3_mutex_alloc(SQLITE_MUTEX_STATIC_MEM);
    sqlite3_mutex_enter(held);
    int status = insert_in_a_child(30);
    sqlite3_mutex_leave(held);
    assert_int_equal(status, TL_ERROR_IO);
}

typedef struct contents {
    char bytes[16384];
} contents;

static contents read_store_file(void) {
    contents contents = {0};
    FILE *file = fopen(STORE_FILE, "rb");
    assert_in_range(fread(contents.bytes, 1, sizeof contents, file), 1, sizeof contents - 1);
    fclose(file);
    return contents;
}

static void a_newer_schema_is_left_untouched(void **state) {
    (void)state;
    tl_store *store = open_store("s", NULL);
    assert_ok(insert(store, "k", "v"));
    run_sql("PRAGMA user_version = 2");
    assert_fails(insert(store, "late", "v"), TL_ERROR_UNSUPPORTED, "a newer Tensorlift");
    assert_fails(tl_store_purge(store, &error), TL_ERROR_UNSUPPORTED, "store.sqlite");
    assert_true(holds(store, "k", "v"));
    tl_store_close(store);

    run_sql("PRAGMA journal_mode = DELETE");
    contents before = read_store_file();
    assert_fails(tl_store_open("s", NULL, &store, &error), TL_ERROR_UNSUPPORTED, "newer");
    assert_memory_equal(read_store_file().bytes, before.bytes, sizeof before);

    run_sql("PRAGMA user_version = 1");
    store = open_store("s", NULL);
    assert_true(count_entries(store) == 1 && holds(store, "k", "v"));
    tl_store_close(store);
}

/* Byte 18 of the file is 2 in WAL mode, and 1 with a plain journal. */
static void it_has_a_log_unless_machines_share_it(void **state) {
    (void)state;
    for (int is_shared = 0; is_shared <= 1; is_shared++) {
        seam.file_system = is_shared ? 0x6969 : 0xEF53;
        tl_store *store = open_store("s", NULL);
        assert_int_not_equal(access(".cache", F_OK), 0);
        assert_ok(insert(store, "k", "v"));
        tl_store_close(store);
        assert_int_equal(read_store_file().bytes[18], is_shared ? 1 : 2);
        remove_tree(".cache");
    }
}

static void a_store_that_was_removed_starts_anew(void **state) {
    (void)state;
    tl_store *store = open_store("s", NULL);
    assert_ok(insert(store, "old", "v"));
    remove_tree(".cache");
    assert_ok(insert(store, "new", "v"));
    tl_store_close(store);
    store = open_store("s", NULL);
    assert_true(count_entries(store) == 1 && holds(store, "new", "v"));
    tl_store_close(store);
}

static bool reads_but_cannot_write(void) {
    tl_store *store = NULL;
    bool right = (geteuid() != 0 || setuid(65534) == 0) &&
                 tl_store_open("s", NULL, &store, NULL) == TL_OK && holds(store, "k", "v") &&
                 insert(store, "x", "y") == TL_ERROR_IO && strstr(error.message, "denied") &&
                 tl_store_sync(store, NULL) == TL_OK && count_entries(store) == 1;
    tl_store_close(store);
    return right;
}

static void a_read_only_store_is_read_with_its_log_or_without(void **state) {
    (void)state;
    tl_store *store = open_store("s", NULL);
    assert_ok(insert(store, "k", "v"));
    tl_store_close(store);
    chmod(STORE_FILE, 0444);
    for (int pass = 0, status = -1; pass < 2; pass++) {
        chmod(".cache", 0555);
        pid_t child = fork();
        if (child == 0)
            _exit(!reads_but_cannot_write());
        waitpid(child, &status, 0);
        chmod(".cache", 0755);
        assert_int_equal(status, 0);
        unlink(STORE_FILE "-wal");
        unlink(STORE_FILE "-shm");
    }
}

static void the_folder_comes_from_the_environment(void **state) {
    (void)state;
    static const char *const cases[][3] = {{"TENSORLIFT_CACHE", "/a", "/a/store.sqlite"},
                                           {"XDG_CACHE_HOME", "/b", "/b/tensorlift/store.sqlite"},
                                           {"HOME", "/", "/.cache/tensorlift/store.sqlite"}};
    tl_storage *storage = NULL;
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++)
        setenv(cases[i][0], cases[i][1], true);
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++) {
        assert_ok(tl_sqlite_storage_open(NULL, &storage, &error));
        assert_string_equal(storage->describe(storage->context), cases[i][2]);
        tl_storage_close(storage);
        setenv(cases[i][0], "", true);
    }
    assert_fails(tl_sqlite_storage_open(NULL, &storage, &error), TL_ERROR_NOT_FOUND, "no home");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(sixteen_processes_agree_though_some_are_killed),
        TEST(a_child_has_a_store_whatever_its_parent_was_doing),
        TEST(a_newer_schema_is_left_untouched),
        TEST(it_has_a_log_unless_machines_share_it),
        TEST(a_store_that_was_removed_starts_anew),
        TEST(a_read_only_store_is_read_with_its_log_or_without),
        TEST(the_folder_comes_from_the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
