/* A plain read of one tensor, element by element, which shares no code with the pipeline. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include "fixture.h"

/* Stores a whole number that the floating-point dtype holds exactly. */
void encode_number(void *element, tl_dtype dtype, unsigned number);

typedef struct reference {
    tl_dtype dtype;
    uint64_t shape[4];
    size_t size;
    unsigned char *bytes; /* The caller frees them. */
} reference;

/* The file has only such numbers in its floating-point tensors. The slices are within range. */
reference read_reference(const tl_model *model, const tl_request *request, tl_dtype cast);

#endif
