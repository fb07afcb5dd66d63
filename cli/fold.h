/* Folding repeated layers: h.0.bias to h.11.bias become the one row h.{0..11}.bias. */
#ifndef TL_CLI_FOLD_H
#define TL_CLI_FOLD_H

#include <tensorlift/tensorlift.h>

/* Tensors of one dtype and shape whose names differ only in numbers. */
typedef struct fold {
    const tl_tensor_info **members; /* In natural order: layer 2 before layer 10. */
    size_t count;
} fold;

typedef struct folding {
    fold *folds;
    size_t count;
    const tl_tensor_info **tensors; /* What the folds point into. */
} folding;

/* With `separately`, each tensor gets a fold of its own. */
folding fold_tensors(const tl_model *model, bool separately);
void folding_free(folding *folding);

/* Returns the fold's name, not yet escaped. The caller frees `*storage`. */
tl_text fold_name(const fold *fold, char **storage);

#endif
