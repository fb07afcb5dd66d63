/* What the doctor's files share. */
#ifndef TL_TOOLS_DOCTOR_DOCTOR_H
#define TL_TOOLS_DOCTOR_DOCTOR_H

#include <tensorlift/doctor.h>

#include "base/error.h"
#include "os/mount.h"

typedef struct tl_finding_log {
    tl_finding_callback callback;
    void *context;
} tl_finding_log;

void tl_add_finding(const tl_finding_log *findings, const char *topic, tl_verdict verdict,
                    const char *advice, const char *format, ...) TL_PRINTF(5);

tl_status tl_examine_file(const tl_finding_log *findings, const char *path, const tl_mount *mount,
                          tl_error *error);

/* For a path that is no model. It takes any file that it finds there. */
tl_status tl_examine_other(const tl_finding_log *findings, const char *path, const tl_mount *mount,
                           tl_error *error);

/* `path` is a file or a folder on the mount in question. */
void tl_examine_gpus(const tl_finding_log *findings, const char *path);

/* `url` may be NULL. */
void tl_examine_network(const tl_finding_log *findings, const char *url);

#endif
