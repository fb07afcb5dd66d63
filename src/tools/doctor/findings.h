/* Passing the doctor's findings to the caller. */
#ifndef TL_TOOLS_DOCTOR_FINDINGS_H
#define TL_TOOLS_DOCTOR_FINDINGS_H

#include <tensorlift/doctor.h>

#include "base/error.h"

typedef struct tl_finding_log {
    tl_finding_callback callback;
    void *context;
} tl_finding_log;

void tl_add_finding(const tl_finding_log *findings, const char *topic, tl_verdict verdict,
                    const char *advice, const char *format, ...) TL_PRINTF(5);

#endif
