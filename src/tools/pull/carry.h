/* Putting a model's companions beside its new weights, without overwriting a file of the user's. */
#ifndef TL_TOOLS_PULL_CARRY_H
#define TL_TOOLS_PULL_CARRY_H

#include "model/companions.h"

typedef struct tl_carrier {
    const char *folder;    /* An absolute path, or that of the endpoint. */
    tl_endpoint *endpoint; /* NULL unless the folder is in a bucket. */
    bool is_conversion;
    tl_dtype dtype; /* What the weights were cast to, or 0. */
    bool sync;
    tl_warner warner;
    tl_canceller *canceller; /* It may be NULL. */
    const tl_model *model;
} tl_carrier;

/* For companions that have been read. A file that is in the way is replaced only if an earlier call
 * wrote it and it has not changed since, or in a conversion if it is the same config but for the
 * dtype. Such files are removed if the model no longer has them. */
tl_status tl_carry_companions(const tl_carrier *carrier, const tl_companions *companions,
                              tl_error *error);

#endif
