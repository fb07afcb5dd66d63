/* An output is where a save goes: a local file or folder, or one in a bucket. It gives a sink for
 * each shard, and then puts them all in place in one step. */
#ifndef TL_SAVE_OUTPUT_H
#define TL_SAVE_OUTPUT_H

#include "net/provider/provider.h"
#include "save/commit/replace_plan.h"
#include "save/sink/sink.h"

/* Below this, going around the page cache gains nothing. */
#define TL_SHORTEST_DIRECT (8 * TL_MIB)

typedef struct tl_output_request {
    const char *path;
    const tl_save_options *options; /* `max_shard_size` says whether the path is a folder. */
    tl_replacement replacement;
    bool is_draft;   /* Other processes write the shards, and the manifest only counts them. */
    bool is_batched; /* The tensors come in batches, which take memory too. */
    bool is_async;   /* Then warnings come only while it opens, and progress only afterwards. */
} tl_output_request;

/* A kind's own struct starts with this. */
typedef struct tl_output {
    const struct tl_output_ops *ops;
    const char *path;      /* For messages. */
    tl_endpoint *endpoint; /* NULL unless it is in a bucket. */
    size_t files_at_once;
    bool closing_waits;     /* For the storage, so that sinks are best closed at once. */
    tl_canceller canceller; /* For waits in its sinks. The thread that writes sets it up. */
} tl_output;

typedef struct tl_output_ops {
    /* Refuses what could not be committed. Close the output after a failure too, unless it is NULL.
     */
    tl_status (*open)(const tl_output_request *request, tl_output **output, tl_error *error);
    tl_status (*create)(tl_output *output, size_t number, const tl_output_shard *shard,
                        tl_sink **sink, tl_error *error);
    /* Returns where another process is to write a shard instead, to be freed; or NULL. */
    char *(*path_of)(const tl_output *output, size_t number);
    /* Takes the outcome of the writing, and commits if that is good. Returns that of the save. */
    tl_status (*finish)(tl_output *output, tl_replacement replacement, tl_status status,
                        tl_error *error);
    /* Removes what was not committed. */
    void (*close)(tl_output *output);
} tl_output_ops;

extern const tl_output_ops tl_local_output_ops;
extern const tl_output_ops tl_bucket_output_ops;

static inline void tl_output_close(tl_output *output) {
    if (output)
        output->ops->close(output);
}

#endif
