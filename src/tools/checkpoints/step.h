/* The folder of one step, on a mount or in a bucket: what it holds, and removing that. */
#ifndef TL_TOOLS_CHECKPOINTS_STEP_H
#define TL_TOOLS_CHECKPOINTS_STEP_H

#include "model/lookup.h"
#include "os/listing.h"
#include "tools/checkpoints/workspace.h"

typedef enum tl_step_writer {
    TL_STEP_OF_NOBODY, /* It has no file that is named as a step's are. */
    TL_STEP_OF_OURS,
    TL_STEP_OF_OTHERS,
    TL_STEP_OF_UNKNOWN, /* Its header cannot be read. */
} tl_step_writer;

typedef struct tl_step {
    uint64_t number;
    tl_path path;
    tl_listing files; /* Those that are named as a step's are. */
    tl_step_writer writer;
    bool has_head;    /* The index or the lone file, which a save puts in place last. */
    bool seems_whole; /* It has that, and the shard that was looked at is of the right size. */
} tl_step;

/* Moves the text past "step-N", if it starts with that. */
bool tl_take_step(tl_text *text, uint64_t *number);

/* Whether a save gives this name to a file of a step. */
bool tl_is_step_file(const char *name);

tl_path tl_step_path(const char *parent, uint64_t number);

/* A folder that is missing is nobody's. Free the step after a failure too. */
tl_status tl_step_examine(tl_step *step, tl_lookup lookup, const char *parent, uint64_t number,
                          tl_error *error);
void tl_step_free(tl_step *step);

/* Moves a step that was built in a workspace into the parent, and waits for the storage. */
tl_status tl_step_publish(const tl_step *built, const char *parent, tl_error *error);

/* Removes its `files`, the head first. Anything else in the folder stays. */
tl_status tl_step_remove_files(const tl_step *step, tl_lookup lookup, tl_error *error);

/* As that, with the folder if it has nothing else. A link to a folder is left as it is. */
tl_status tl_step_remove(const tl_step *step, tl_lookup lookup, tl_workspace *workspace,
                         tl_error *error);

/* Clears up after a save that was killed while it replaced a local step. */
void tl_step_recover(const tl_step *step);

#endif
