/* What works on this machine and on a path, and what would make loads faster. */
#ifndef TENSORLIFT_DOCTOR_H
#define TENSORLIFT_DOCTOR_H

#include <tensorlift/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tl_verdict {
    TL_VERDICT_GOOD = 0,
    TL_VERDICT_SLOW = 1,        /* Loads work, below the speed that they could have. */
    TL_VERDICT_UNAVAILABLE = 2, /* It does not work here. */
    TL_VERDICT_UNTESTED = 3,    /* There was nothing to try it on. */
} tl_verdict;

/* Returns a static name, such as "slow", or "unknown" for a number that is no verdict. */
const char *tl_verdict_name(tl_verdict verdict);

/* The texts are safe to print, and live only as long as the callback runs. */
typedef struct tl_finding {
    const char *topic; /* A fixed name, such as "huge_pages" or "uring". */
    tl_verdict verdict;
    const char *detail;
    const char *advice; /* NULL when there is none. */
} tl_finding;

typedef void (*tl_finding_callback)(void *context, const tl_finding *finding);

/* Examines the machine and `path`, which is a model or any file or folder, with small real
 * reads. It changes no file. The callback runs on the calling thread. */
tl_status tl_doctor(const char *path, tl_finding_callback callback, void *context, tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
