/* A save to a path, from a divided manifest to the commit. */
#ifndef TL_SAVE_SAVE_H
#define TL_SAVE_SAVE_H

#include <tensorlift/model.h>

#include "save/output.h"
#include "save/write_shard.h"

/* It starts zeroed. */
typedef struct tl_save_job {
    tl_manifest manifest;
    tl_output *output;
    const tl_model *source; /* For a conversion. */
    bool protects_source;   /* A lossy cast may not replace it. */
    bool is_async; /* Then warnings come before it runs, and progress only while it does. */
} tl_save_job;

void tl_save_job_close(tl_save_job *job);

/* Opens an output of the kind that the request's path calls for. */
tl_status tl_output_open(const tl_output_request *request, tl_output **output, tl_error *error);

/* Opens the output, for a manifest that is divided. */
tl_status tl_save_job_open_output(tl_save_job *job, const char *path, tl_error *error);

/* Makes the manifest of the caller's tensors and opens the output. Close the job after a failure
 * too. */
tl_status tl_save_job_open(tl_save_job *job, const char *path, const tl_input *tensors,
                           size_t count, const tl_save_options *options, tl_error *error);

/* Writes the shards and commits them. `feed` may be NULL. */
tl_status tl_save_job_run(tl_save_job *job, const tl_feed *feed, tl_error *error);

#endif
