/* Telling from a caller's requests which order they are following, if any. */
#ifndef TL_LOAD_ACCESS_PREDICTOR_H
#define TL_LOAD_ACCESS_PREDICTOR_H

#include "model/model.h"

enum {
    TL_ORDERS = 3
};

typedef struct tl_order {
    uint32_t *tensors; /* Their positions in the model, by rank. */
    uint32_t *ranks;
} tl_order;

/* It starts zeroed but for the model. */
typedef struct tl_access_predictor {
    const tl_model *model;
    tl_order orders[TL_ORDERS]; /* Sorted when they are first needed, in one allocation. */
    size_t current;             /* The one that explains the last step best. */
    size_t last;
    size_t length; /* Requests in a row that were each near the one before. */
    bool went_back;
} tl_access_predictor;

/* Notes a request for the tensor at this position in the model. */
void tl_access_predictor_record(tl_access_predictor *predictor, size_t position);

/* Returns the position that lies `steps` after the last one, or TL_NO_POSITION past the end. The
 * predictor's length is at least two. */
size_t tl_access_predictor_ahead(const tl_access_predictor *predictor, size_t steps);

void tl_access_predictor_free(tl_access_predictor *predictor);

#endif
