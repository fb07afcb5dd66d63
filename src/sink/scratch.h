/* The hidden folder in which a save builds its files, beside their destination.
 *
 * It is the first of .tensorlift-0, .tensorlift-1, ... that no running save holds. So whatever
 * saves there next takes over what a killed one left, without listing a folder that may be huge.
 *
 * Making and removing a folder takes longer than a whole small save. So a save that needs just one
 * file has a bare slot: a file of that name, which is its own lock. */
#ifndef TL_SINK_SCRATCH_H
#define TL_SINK_SCRATCH_H

#include "base/file.h"
#include "base/path.h"

typedef struct tl_scratch {
    tl_path path;
    tl_path lock_path;
    tl_file lock; /* Closed unless the folder is ours. */
    bool is_bare;
    uint64_t token; /* In our files' names, so that no other save's can pass for them. */
} tl_scratch;

/* Returns 0 or a negative errno. */
int tl_scratch_open(tl_scratch *scratch, const char *parent, bool needs_one_file);

/* Removes the folder and what is still in it. */
void tl_scratch_close(tl_scratch *scratch);

tl_path tl_scratch_file(const tl_scratch *scratch, size_t number);

/* Files are numbered from 0; these two numbers are for the index, and for what a commit replaces.
 */
#define TL_SCRATCH_INDEX (SIZE_MAX - 1)
#define TL_SCRATCH_PREVIOUS SIZE_MAX

#endif
