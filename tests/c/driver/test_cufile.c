/* Our binding of cuFile, on the stand-in. */
#include <sys/stat.h>

#include "checkpoint.h"
#include "driver/cufile.h"
#include "gpus.h"

static void starting_leaves_the_environment_and_the_working_folder_as_they_are(void **state) {
    (void)state;
    need_standin();
    assert_true(mkdir("work", 0755) == 0 && symlink("../root", "work/root") == 0);
    assert_int_equal(chdir("work"), 0);
    assert_ok(tl_cufile_start(&error));
    assert_int_equal(chdir(".."), 0);
    assert_null(getenv("CUFILE_LOGFILE_PATH"));
    assert_string_equal(list_folder("work"), "root");
}

static void a_transfer_that_is_always_interrupted_fails(void **state) {
    (void)state;
    need_standin();
    assert_ok(tl_cufile_start(&error));
    fake->failing_transfer = 1;
    fake->transfer_result = -1;
    fake->transfer_errno = EINTR;
    assert_int_equal(tl_cufile_transfer_fully(NULL, false, &(char){0}, 0, 1, 0), EIO);
    assert_true(fake->transfers > 1);
}

int main(void) {
    unsetenv("CUFILE_LOGFILE_PATH");
    const struct CMUnitTest tests[] = {
        GPU_TEST(starting_leaves_the_environment_and_the_working_folder_as_they_are),
        GPU_TEST(a_transfer_that_is_always_interrupted_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
