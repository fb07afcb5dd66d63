/* Running a scenario once for each call that can fail in it. */
#ifndef TESTS_FAULTS_H
#define TESTS_FAULTS_H

#include "fixture.h"

/* It clears `*right` if it sees a wrong result. */
typedef tl_status (*scenario)(const void *context, bool *right);

/* Fails call 1, then 2, then 3, until a run ends before its turn. A run may survive its fault, but
 * only with the right bytes. Leaks on the heap are for the AddressSanitizer build to find. */
void fail_each_call_in_turn(scenario run, const void *context);

/* Lets a scenario do some of its work with no fault, and without the calls being counted. */
long pause_faults(void);
void resume_faults(long paused);

#endif
