#include "tools/doctor/findings.h"

#include <stdio.h>

void tl_add_finding(const tl_finding_log *findings, const char *topic, tl_verdict verdict,
                    const char *advice, const char *format, ...) {
    char detail[sizeof(tl_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    findings->callback(findings->context, &(tl_finding){topic, verdict, detail, advice});
}
