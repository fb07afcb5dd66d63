/* Where each trainer keeps the facts that people ask for. */
#ifndef TL_CLI_FACTS_H
#define TL_CLI_FACTS_H

#include "training/counter.h"

typedef enum fact {
    TITLE,
    BASE_MODEL,
    ARCHITECTURE,
    NETWORK,
    ALGORITHM,
    RANK,
    ALPHA,
    TARGETS,
    OPTIMIZER,
    LEARNING_RATE,
    UNET_RATE,
    TEXT_ENCODER_RATE,
    SCHEDULER,
    STEP,
    STEPS,
    EPOCH,
    EPOCHS,
    BATCH_SIZE,
    IMAGES,
    REGULARISATION_IMAGES,
    RESOLUTION,
    TRIGGER,
    COMMENT,
} fact;

/* Returns NULL where the metadata is silent, null or empty. */
const tl_value *find_fact(const tl_value *metadata, fact fact);

/* A folder of training images. All but its name may be NULL. */
typedef struct dataset {
    tl_text name;
    const tl_value *images;
    const tl_value *repeats;
    bool regularises;
} dataset;

/* Fills in the first few, and returns how many there are. */
size_t find_datasets(const tl_value *metadata, dataset *datasets, size_t capacity);

typedef struct bucket {
    double width;
    double height;
    double count;
} bucket;

/* Returns them fullest first, with those of all datasets added up. The caller frees them. */
bucket *find_buckets(const tl_value *metadata, size_t *count);

/* These return them ranked. */
counter find_tags(const tl_value *metadata);
counter find_triggers(const tl_value *metadata);

#endif
