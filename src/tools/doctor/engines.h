/* The doctor's findings on the engines, from trying each on a file. */
#ifndef TL_TOOLS_DOCTOR_ENGINES_H
#define TL_TOOLS_DOCTOR_ENGINES_H

#include "tools/doctor/findings.h"

tl_status tl_examine_file(const tl_finding_log *findings, const char *path, tl_error *error);

/* For a path that is not a model. It tries any file that it finds there. */
tl_status tl_examine_other(const tl_finding_log *findings, const char *path, tl_error *error);

#endif
