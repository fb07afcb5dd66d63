/* Telling the caller what a pipeline did, and why. */
#ifndef TL_LOAD_REPORT_H
#define TL_LOAD_REPORT_H

#include "load/run/pipeline.h"

typedef struct tl_report_buffer {
    tl_report report;
    char reason[512];
} tl_report_buffer;

const tl_report *tl_report_write(tl_pipeline *pipeline, tl_report_buffer *buffer);

#endif
