/* A state: a nested structure of tensors and plain values, which is stored as a model. */
#ifndef TENSORLIFT_STATE_H
#define TENSORLIFT_STATE_H

#include <tensorlift/model.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The tensor of bytes that holds the structure, as JSON. A model that has it is a state. */
#define TL_STRUCTURE_NAME "__state__"

/* The metadata key that lists the other names of tensors which are stored once. */
#define TL_TIES_KEY "tensorlift.ties.v1"

/* Reads a state's structure, and describes it in indented lines that are safe to print. Unless
 * `whole` is set, long texts and containers are cut short. The caller releases the C string with
 * free(). A model that is no state is TL_ERROR_NOT_FOUND. */
tl_status tl_state_outline(const tl_model *model, bool whole, char **outline, tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
