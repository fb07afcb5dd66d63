/* What a folder holds now, as far as a save into it must know. */
#ifndef TL_SAVE_SURVEY_H
#define TL_SAVE_SURVEY_H

#include "format/index.h"
#include "load/folder.h"

typedef struct tl_survey {
    bool has_single;     /* model.safetensors, which hides any index. */
    tl_listing indexes;  /* Their names. */
    tl_listing variants; /* Indexes such as transformers' model.safetensors.index.fp16.json. */
} tl_survey;

/* Free the survey after a failure too. */
tl_status tl_survey_take(tl_survey *survey, const char *folder, tl_error *error);
void tl_survey_free(tl_survey *survey);

/* The files that an index names. */
typedef struct tl_named {
    tl_index index;
    char *text;
} tl_named;

/* TL_ERROR_FORMAT and TL_ERROR_NOT_FOUND leave it empty. Free it after any failure too. */
tl_status tl_named_read(tl_named *named, const char *folder, const char *index_name,
                        tl_error *error);
bool tl_named_has(const tl_named *named, const char *file);
void tl_named_free(tl_named *named);

#endif
