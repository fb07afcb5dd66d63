/* The doctor's findings on GPUs, and on what keeps a mount from using GPUDirect Storage. */
#ifndef TL_TOOLS_DOCTOR_GPUDIRECT_H
#define TL_TOOLS_DOCTOR_GPUDIRECT_H

#include "tools/doctor/findings.h"

/* `path` is a file or a folder on the mount in question. */
void tl_examine_gpus(const tl_finding_log *findings, const char *path);

#endif
