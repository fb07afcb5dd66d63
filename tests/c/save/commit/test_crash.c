/* Saves that fail or die at every step, from each layout to each other one. */
#include "checkpoint.h"
#include "faults.h"

#include <signal.h>
#include <sys/wait.h>

#include "save/sink/scratch.h"

enum {
    OLD = 1,
    NEW = 2,
    SIZE = 100,
};

/* Each layout is a shard size. */
#define NOTHING UINT64_MAX
#define A_FILE 0
#define SINGLE TL_GIB
#define SHARDS 350

typedef struct change {
    uint64_t from;
    uint64_t to;
    bool is_quick;
} change;

static change changes[] = {{NOTHING, A_FILE, false}, {A_FILE, A_FILE, false},
                           {NOTHING, SHARDS, false}, {SINGLE, SINGLE, false},
                           {SINGLE, SHARDS, false},  {SHARDS, SINGLE, false},
                           {SHARDS, SHARDS, false},  {A_FILE, A_FILE, true}};

#define TEST_CHANGE(function, number, name)                                                        \
    { #function " (" name ")", function, enter_scratch, leave_scratch, &changes[number] }
#define TEST_EVERY_CHANGE(function)                                                                \
    TEST_CHANGE(function, 0, "a new file"), TEST_CHANGE(function, 1, "file to file"),              \
        TEST_CHANGE(function, 2, "new shards"), TEST_CHANGE(function, 3, "single to single"),      \
        TEST_CHANGE(function, 4, "single to shards"),                                              \
        TEST_CHANGE(function, 5, "shards to single"),                                              \
        TEST_CHANGE(function, 6, "shards to shards"), TEST_CHANGE(function, 7, "without a sync")

static const char *path_of(const change *change) {
    return change->to == A_FILE ? "f/m" : "f";
}

static int old_version(const change *change) {
    return change->from == NOTHING ? NO_CHECKPOINT : OLD;
}

static void set_scene(const change *change) {
    remove_tree("f");
    write_text("f/keep", "someone's");
    if (change->from != NOTHING)
        assert_ok(save_checkpoint(path_of(change), OLD, SIZE,
                                  SAVING(.max_shard_size = change->from, .no_durable = true)));
}

static size_t count_files(void) {
    size_t count = 1;
    for (const char *at = list_folder("f"); *at; at++)
        count += *at == ' ';
    return count;
}

/* A save that is killed before it has looked around adds an empty one. */
static size_t count_journals(void) {
    size_t count = 0;
    for (const char *at = list_folder("f"); (at = strstr(at, "journal")); at++)
        count++;
    return count;
}

/* Whatever came before, one save that succeeds leaves just its own files and the stranger's. */
static void assert_next_save_clears_up(const change *change) {
    assert_ok(save_checkpoint(path_of(change), 3, SIZE,
                              SAVING(.max_shard_size = change->to, .no_durable = true)));
    assert_int_equal(version_at(path_of(change)), 3);
    assert_contains(list_folder("f"), "keep m");
    if (count_files() != (change->to == SHARDS ? 4 : 2))
        fail_msg("leftovers: %s", list_folder("f"));
}

static tl_status save_and_look(const void *context, bool *right) {
    const change *change = context;
    long paused = pause_faults();
    set_scene(change);
    checkpoint *source = make_checkpoint(NEW, SIZE);
    resume_faults(paused);
    tl_status status = tl_save(
        path_of(change), source->inputs, CHECKPOINT_TENSORS,
        SAVING(.max_shard_size = change->to, .checksum = true, .no_durable = change->is_quick),
        &error);
    pause_faults();
    free(source);
    bool is_admitted = status != TL_OK && strstr(error.message, "new checkpoint is in place");
    *right = version_at(path_of(change)) ==
                 (status == TL_OK || is_admitted ? NEW : old_version(change)) &&
             (!is_admitted || seam.keep_failing) && (status == TL_OK || strchr(error.message, 'f'));
    assert_next_save_clears_up(change);
    return status;
}

static void after_any_fault_the_outcome_says_which_checkpoint_is_there(void **state) {
    fail_each_call_in_turn(save_and_look, *state);
}

/* Returns false if the save finished before that call. */
static bool kill_save_at(const change *change, long call) {
    checkpoint *source = make_checkpoint(NEW, SIZE);
    pid_t child = fork();
    if (child == 0) {
        seam = (seam_state){.failing_call = call, .kills = true};
        _exit((int)tl_save(path_of(change), source->inputs, CHECKPOINT_TENSORS,
                           SAVING(.max_shard_size = change->to, .no_durable = change->is_quick),
                           NULL));
    }
    free(source);
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : status == 0);
    return WIFSIGNALED(status);
}

static void a_save_killed_at_any_call_leaves_one_whole_checkpoint(void **state) {
    const change *change = *state;
    int expected = old_version(change);
    bool was_killed = true;
    for (long call = 1; was_killed; call++) {
        set_scene(change);
        was_killed = kill_save_at(change, call);
        expected = version_at(path_of(change)) == NEW ? NEW : expected;
        assert_int_equal(version_at(path_of(change)), expected);
        assert_next_save_clears_up(change);
    }
    assert_int_equal(expected, NEW);
}

static void leftovers_do_not_pile_up_when_save_after_save_is_killed(void **state) {
    (void)state;
    uint64_t seed = 1;
    set_scene(&(change){SHARDS, SHARDS, false});
    for (int round = 0; round < 300; round++) {
        kill_save_at(&(change){.to = random_below(&seed, 3) ? SHARDS : SINGLE},
                     1 + (long)random_below(&seed, 260));
        assert_in_range(version_at("f"), OLD, NEW);
        assert_in_range(count_files() - count_journals(), 2, 8);
    }
    assert_next_save_clears_up(&(change){.to = SHARDS});
}

static void a_full_disk_is_a_clear_error_and_the_old_checkpoint_stays(void **state) {
    const change *change = *state;
    set_scene(change);
    char before[4096];
    snprintf(before, sizeof before, "%s", list_folder("f"));
    for (int preallocates = 0; preallocates <= 1; preallocates++) {
        seam.fallocate = preallocates ? ENOSPC : EOPNOTSUPP;
        seam.full_at = 300;
        assert_fails(
            save_checkpoint(path_of(change), NEW, TL_MIB / 4,
                            SAVING(.max_shard_size = change->to, .no_durable = change->is_quick)),
            TL_ERROR_FULL, "No space left on device");
        assert_int_equal(version_at(path_of(change)), old_version(change));
        assert_string_equal(list_folder("f"), before);
    }
}

/* One letter for each change, and none for a repeat: w and s write and sync a new file; j and J
 * the journal; F syncs the folder; r renames a shard into it, R a file that a reader starts from;
 * u removes a file that a reader can see. */
static char trace[256];

static const char *removed_name(void) {
    static tl_path path;
    path = tl_scratch_file(&(tl_scratch){.path.text = "/"}, TL_SCRATCH_REMOVED);
    return path.text;
}

static int syncs; /* Of new files. */

static int note_change(const char *call, const char *path, const char *to) {
    const char *name = strrchr(path, '/') + 1;
    bool is_sync = strcmp(call, "sync") == 0;
    char letter = 0;
    bool is_visible = !strstr(path, "/.tensorlift");
    if (to && strstr(to, "-of-"))
        letter = 'r';
    else if (to && strcmp(call, "rename") == 0)
        letter = (char)(strcmp(strrchr(to, '/'), removed_name()) != 0 ? 'R' : is_visible ? 'u' : 0);
    else if (to || strcmp(call, "unlink") == 0)
        letter = !to && is_visible ? 'u' : 0;
    else if (strstr(name, "journal"))
        letter = is_sync ? 'J' : 'j';
    else
        letter = (char)(!is_sync ? 'w' : strstr(name, ".part") ? 's' : 'F');
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    size_t used = strlen(trace);
    if (letter && (used == 0 || trace[used - 1] != letter))
        trace[used] = letter;
    syncs += letter == 's';
    pthread_mutex_unlock(&lock);
    return 0;
}

static const char *trace_save(const change *change, bool no_durable) {
    seam.before_change = NULL;
    set_scene(change);
    memset(trace, 0, sizeof trace);
    syncs = 0;
    seam.before_change = note_change;
    assert_ok(save_checkpoint(path_of(change), NEW, SIZE,
                              SAVING(.max_shard_size = change->to, .no_durable = no_durable)));
    return trace;
}

static void all_is_synced_before_the_commit_and_the_commit_before_any_removal(void **state) {
    (void)state;
    assert_string_equal(trace_save(&(change){A_FILE, A_FILE, false}, false), "wsRF");
    assert_string_equal(trace_save(&(change){SHARDS, SHARDS, false}, false), "wswsjJrFRFu");
    assert_int_equal(syncs, 3); /* Two shards, and the index. */
    assert_string_equal(trace_save(&(change){SHARDS, SINGLE, false}, false), "wsjJRFu");
    assert_string_equal(trace_save(&(change){SINGLE, SHARDS, false}, false), "wswsjJrRFRF");
    assert_string_equal(trace_save(&(change){SHARDS, SHARDS, false}, true), "wjrRu");

    memset(trace, 0, sizeof trace);
    assert_ok(save_checkpoint("new", NEW, SIZE, SAVING(.max_shard_size = SINGLE)));
    assert_string_equal(trace, "FwsjJRF");
}

static tl_status save_in_background(const void *source, bool *right) {
    tl_saving *saving = NULL;
    tl_status status = tl_save_async("m", ((const checkpoint *)source)->inputs, CHECKPOINT_TENSORS,
                                     SAVING(.threads = 2), &saving, &error);
    status = status == TL_OK ? tl_saving_wait(saving, &error) : status;
    pause_faults();
    *right = status != TL_OK || version_at("m") == NEW;
    unlink("m");
    return status;
}

static void every_fault_in_a_large_async_save_is_an_error_or_harmless(void **state) {
    (void)state;
    checkpoint *source = make_checkpoint(NEW, 3 * TL_MIB / 2);
    fail_each_call_in_turn(save_in_background, source);
    free(source);
}

static tl_status convert_in_place(const void *context, bool *right) {
    (void)context;
    long paused = pause_faults();
    remove_tree("f");
    assert_ok(save_checkpoint(
        "f", OLD, SIZE, SAVING(.max_shard_size = SINGLE, .checksum = true, .no_durable = true)));
    tl_model *model = open_model("f");
    resume_faults(paused);
    tl_status status = tl_convert(model, "f", NULL, SAVING(.max_shard_size = SHARDS), &error);
    pause_faults();
    tl_model_close(model);
    *right = version_at("f") == OLD && (status != TL_OK || strstr(list_folder("f"), "index"));
    return status;
}

static void no_fault_in_a_conversion_loses_its_input(void **state) {
    (void)state;
    fail_each_call_in_turn(convert_in_place, NULL);
}

/* That release has the same entries, under one name for all saves. */
static void a_journal_of_the_first_release_is_cleared_up_by(void **state) {
    const change *change = &(struct change){SHARDS, SHARDS, true};
    (void)state;
    size_t renamed = 0;
    for (long call = 1; set_scene(change), kill_save_at(change, call); call++) {
        int version = version_at("f");
        char name[64];
        const char *journal = strstr(list_folder("f"), ".tensorlift-journal-");
        if (!journal || sscanf(journal, "%63s", name) != 1)
            continue;
        renamed += rename(tl_path_join("f", name).text, "f/.tensorlift-journal") == 0;
        assert_int_equal(version_at("f"), version);
        assert_next_save_clears_up(change);
    }
    assert_true(renamed > 10);
}

static int interrupt_writes(const char *call, const char *path, const char *to) {
    (void)path, (void)to;
    return strcmp(call, "write") == 0 ? EINTR : 0;
}

static void a_write_that_is_interrupted_for_good_fails(void **state) {
    (void)state;
    seam.before_change = interrupt_writes;
    assert_fails(save_checkpoint("m", NEW, SIZE, NULL), TL_ERROR_IO, "Interrupted");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_EVERY_CHANGE(after_any_fault_the_outcome_says_which_checkpoint_is_there),
        TEST_EVERY_CHANGE(a_save_killed_at_any_call_leaves_one_whole_checkpoint),
        TEST(leftovers_do_not_pile_up_when_save_after_save_is_killed),
        TEST_EVERY_CHANGE(a_full_disk_is_a_clear_error_and_the_old_checkpoint_stays),
        TEST(all_is_synced_before_the_commit_and_the_commit_before_any_removal),
        TEST(every_fault_in_a_large_async_save_is_an_error_or_harmless),
        TEST(no_fault_in_a_conversion_loses_its_input),
        TEST(a_journal_of_the_first_release_is_cleared_up_by),
        TEST(a_write_that_is_interrupted_for_good_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
