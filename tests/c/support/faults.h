/* Running a scenario once for each call that can fail in it. */
#ifndef TESTS_FAULTS_H
#define TESTS_FAULTS_H

#include "fixture.h"

/* A fork is slow under a sanitizer, so tests that fork for each call try only some there. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define FORKED_CALL_STEP 5
#else
#define FORKED_CALL_STEP 1
#endif

/* It clears `*right` if it sees a wrong result. */
typedef tl_status (*scenario)(const void *context, bool *right);

/* Fails call 1, then 2, then 3, until a run ends before its turn. A run may survive its fault, but
 * only with the right bytes. Leaks on the heap are for the AddressSanitizer build to find. */
void fail_each_call_in_turn(scenario run, const void *context);

/* Lets a scenario do some of its work with no fault, and without the calls being counted. */
long pause_faults(void);
void resume_faults(long paused);

#endif
