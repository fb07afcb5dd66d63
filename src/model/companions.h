/* The files beside a model's weights that a program needs to run it. docs/companions.md has the
 * rules. */
#ifndef TL_MODEL_COMPANIONS_H
#define TL_MODEL_COMPANIONS_H

#include "base/warning.h"
#include "model/lookup.h"
#include "model/model.h"

typedef struct tl_companion {
    char *name; /* A path below the model's folder, each of whose parts is a plain name. */
    tl_file_head head;
    char *bytes; /* NULL until it is read. TL_JSON_PADDING spare ones follow. */
    size_t size;
} tl_companion;

typedef struct tl_companions {
    tl_companion *items;
    size_t count;
    size_t threads;   /* So many may be read at once. */
    bool is_complete; /* The folder was listed, and none was left out with a warning. */
} tl_companions;

typedef struct tl_companion_rules {
    tl_canceller *canceller;
    tl_warner warner;
    bool for_lone_file;      /* Otherwise a model that was named as one file has none. */
    bool trusts_usual_links; /* A config or a tokenizer may be a link that leaves the folder. */
} tl_companion_rules;

/* Finds them and opens them. Free them after a failure too. */
tl_status tl_companions_open(tl_companions *companions, const tl_model *model,
                             tl_companion_rules rules, tl_error *error);

/* Reads all of them whole. The canceller is that of the rules. */
tl_status tl_companions_read(tl_companions *companions, tl_canceller *canceller, tl_error *error);

void tl_companions_free(tl_companions *companions);

#endif
