/* The sink that writes an object of a known size to a bucket. Writes fill parts in memory, and
 * threads of its own send each part once it is full. */
#ifndef TL_SAVE_SINK_UPLOAD_H
#define TL_SAVE_SINK_UPLOAD_H

#include "net/bucket.h"
#include "save/sink/sink.h"

typedef struct tl_upload tl_upload;

/* What a save may take for parts, when its tensors are in memory and when they come in batches. */
#define TL_UPLOAD_BUDGET (192 * TL_MIB)
#define TL_BATCHED_UPLOAD_BUDGET (96 * TL_MIB)

typedef struct tl_upload_setup {
    tl_bucket_object object; /* Its path is copied. */
    uint64_t size;
    uint64_t budget; /* Only parts that are partly written can take more. */
    bool is_hidden;  /* No reader looks for it, so it may appear before it is completed. */
} tl_upload_setup;

/* Free the upload after a failure too. */
tl_status tl_upload_open(const tl_upload_setup *setup, tl_upload **upload, tl_error *error);

/* Each byte must be written once, in any order. Closing the sink waits until all are sent, and
 * frees the parts. It lives as long as the upload. */
tl_sink *tl_upload_sink(tl_upload *upload);

/* After the sink is closed: makes the object appear, in one step. */
tl_status tl_upload_complete(tl_upload *upload, tl_error *error);

/* Whether a request has been sent that makes the object appear. */
bool tl_upload_may_exist(const tl_upload *upload);

/* Aborts it, unless it is complete. It accepts NULL. */
void tl_upload_free(tl_upload *upload);

#endif
