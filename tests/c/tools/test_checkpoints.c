/* A folder of steps, with a fault or a kill at each call. */
#include "checkpoint.h"
#include "faults.h"

#include <sys/stat.h>
#include <sys/wait.h>

static tl_status save_step(int step, uint64_t shard_size) {
    long paused = pause_faults();
    checkpoint *tensors = make_checkpoint(step, 100);
    resume_faults(paused);
    tl_metadata mark = {tl_text_of(TL_STEP_KEY), tl_text_of("")};
    tl_checkpoints_options options = {sizeof options, .keep = 1};
    tl_checkpoints *checkpoints = NULL;
    const char *path = NULL;
    tl_status status = tl_checkpoints_open("run", &options, &checkpoints, &error);
    if (status == TL_OK)
        status = tl_checkpoints_begin(checkpoints, (uint64_t)step, &path, &error);
    if (status == TL_OK)
        status = tl_save(path, tensors->inputs, CHECKPOINT_TENSORS,
                         SAVING(.metadata = &mark, .metadata_count = 1, .checksum = true,
                                .max_shard_size = shard_size),
                         &error);
    if (status == TL_OK)
        status = tl_checkpoints_commit(checkpoints, &error);
    tl_checkpoints_close(checkpoints);
    free(tensors);
    return status;
}

static void check_step(void *newest, const tl_step_info *step) {
    assert_false(step->is_foreign);
    assert_int_equal(version_at(step->path), step->number);
    *(int *)newest = (int)step->number;
}

/* All that are listed must be whole. */
static int newest_step(void) {
    tl_checkpoints *checkpoints = NULL;
    int newest = NO_CHECKPOINT;
    assert_ok(tl_checkpoints_open("run", NULL, &checkpoints, &error));
    assert_ok(tl_checkpoints_visit(checkpoints, check_step, &newest, &error));
    tl_checkpoints_close(checkpoints);
    return newest;
}

static void a_kill_at_any_call_leaves_whole_steps_and_the_next_save_clears_up(void **state) {
    (void)state;
    for (int step = 1; step <= 2; step++) {
        for (long call = 1, outcome = 1; outcome != 0; call += FORKED_CALL_STEP) {
            assert_ok(save_step(1, 400));
            pid_t child = fork();
            if (child == 0) {
                seam.calls = 0;
                seam.kills = true;
                seam.failing_call = call;
                _exit(save_step(step, 400) == TL_OK ? 0 : 1);
            }
            int how = 0;
            assert_int_equal(waitpid(child, &how, 0), child);
            assert_in_range(newest_step(), (outcome = how) == 0 ? step : 1, step);
            assert_ok(save_step(3, TL_MIB));
            assert_string_equal(list_folder("run"), "step-3");
            remove_tree("run");
        }
    }
}

static tl_status save_second_step(const void *context, bool *right) {
    (void)context;
    long paused = pause_faults();
    assert_ok(save_step(1, 400));
    resume_faults(paused);
    tl_status status = save_step(2, 400);
    tl_error kept = error;
    paused = pause_faults();
    *right = (status != TL_OK && version_at("run/step-1") == 1) || version_at("run/step-2") == 2;
    remove_tree("run");
    resume_faults(paused);
    error = kept;
    return status;
}

static void a_fault_at_any_call_leaves_a_whole_step(void **state) {
    (void)state;
    fail_each_call_in_turn(save_second_step, NULL);
}

static int refuse_folder_renames(const char *call, const char *path, const char *to) {
    struct stat found;
    return to && strcmp(call, "rename") == 0 && stat(path, &found) == 0 && S_ISDIR(found.st_mode)
               ? EOPNOTSUPP
               : 0;
}

static void a_mount_need_not_rename_folders(void **state) {
    (void)state;
    seam.before_change = refuse_folder_renames;
    assert_ok(save_step(1, 400));
    assert_ok(save_step(2, 400));
    assert_int_equal(newest_step(), 2);
    assert_string_equal(list_folder("run"), "step-2");
}

static void a_commit_without_a_step_removes_nothing(void **state) {
    (void)state;
    assert_ok(save_step(1, 400));
    tl_checkpoints_options options = {sizeof options, .keep = 1};
    tl_checkpoints *checkpoints = NULL;
    const char *path = NULL;
    assert_ok(tl_checkpoints_open("run", &options, &checkpoints, &error));
    assert_fails(tl_checkpoints_commit(checkpoints, &error), TL_ERROR_ARGUMENT, "no step is begun");
    assert_ok(tl_checkpoints_begin(checkpoints, 2, &path, &error));
    assert_ok(save_checkpoint(path, 2, 100, SAVING(.max_shard_size = 400)));
    assert_fails(tl_checkpoints_commit(checkpoints, &error), TL_ERROR_NOT_FOUND, TL_STEP_KEY);
    tl_checkpoints_close(checkpoints);
    assert_string_equal(list_folder("run"), "step-1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_kill_at_any_call_leaves_whole_steps_and_the_next_save_clears_up),
        TEST(a_fault_at_any_call_leaves_a_whole_step),
        TEST(a_mount_need_not_rename_folders),
        TEST(a_commit_without_a_step_removes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
