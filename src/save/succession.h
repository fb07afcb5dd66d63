/* Which checkpoint a save replaces and what the new one is called. Whatever would lose tensors
 * that the caller did not mean to replace is refused here. */
#ifndef TL_SAVE_SUCCESSION_H
#define TL_SAVE_SUCCESSION_H

#include <limits.h>

#include <tensorlift/model.h>

#include "save/survey.h"

typedef struct tl_succession {
    tl_survey survey;
    char index[NAME_MAX + 32]; /* The old one's name, and the new one's if there is to be one. */
    const char *single;        /* The name of the new checkpoint's one file, or NULL for shards. */
    tl_named old;              /* What that index names. */
    bool is_indexed;           /* Whether the index is the folder's checkpoint. */
    const tl_model *loose;     /* The source, if it is that checkpoint and has no index. */
} tl_succession;

/* With `index_name`, there is to be an index even for one part, and it has that name unless the
 * folder has one already. `source` is the model that is being converted. Both may be NULL. Free the
 * succession after a failure too. */
tl_status tl_succession_plan(tl_succession *succession, const char *folder, size_t part_count,
                             const char *index_name, const tl_model *source, tl_error *error);
void tl_succession_free(tl_succession *succession);

/* Refuses to convert `count` of the source's tensors into a file that is a shard of some index,
 * unless they are all that this very file has. */
tl_status tl_succession_check_file(const char *path, const tl_model *source, size_t count,
                                   tl_error *error);

#endif
