#include "faults.h"

#include "peers.h"

void fail_each_call_in_turn(scenario run, const void *context) {
    size_t descriptors = count_descriptors();
    for (int keep_failing = 0; keep_failing <= 1; keep_failing++) {
        long errors = 0;
        for (long call = 1, calls = 1; calls >= call - 1; call++) {
            bool right = true;
            error.message[0] = '\0';
            seam.calls = 0;
            seam.keep_failing = keep_failing;
            seam.failing_call = call;
            tl_status status = run(context, &right);
            seam.failing_call = 0;
            calls = seam.calls;
            errors += status != TL_OK;
            assert_true(right);
            assert_true(status == TL_OK || (calls >= call && error.message[0] != '\0'));
            assert_int_equal(seam.mapped_bytes, 0);
            assert_int_equal(count_descriptors(), descriptors);
        }
        assert_true(errors > 0);
    }
}

long pause_faults(void) {
    return atomic_exchange(&seam.failing_call, 0);
}

void resume_faults(long paused) {
    seam.failing_call = paused;
}
