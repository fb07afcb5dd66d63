/* Telling the parts of a quantised weight by their names and dtypes. */
#ifndef TL_FORMAT_QUANTISED_H
#define TL_FORMAT_QUANTISED_H

#include <tensorlift/dtype.h>

typedef struct tl_typed_name {
    tl_text name;
    tl_dtype dtype; /* 0 for a tensor that does not exist. */
} tl_typed_name;

/* Finds another tensor of the same model, as it is before any cast. */
typedef struct tl_tensor_lookup {
    tl_typed_name (*find)(const void *tensors, tl_text name);
    const void *tensors;
    /* No name passes tl_extends_packed_name(), which spares each tensor several look-ups. */
    bool has_no_extensions;
} tl_tensor_lookup;

typedef enum tl_quantised_role {
    TL_QUANTISED_NONE,
    TL_QUANTISED_PACKED, /* Bits of codes, under a float dtype that means nothing. */
    TL_QUANTISED_WEIGHT, /* FP8 codes, which are the weight only once they are scaled. */
    TL_QUANTISED_SCALE,
} tl_quantised_role;

typedef struct tl_quantised {
    tl_quantised_role role;
    tl_typed_name partner; /* A weight's scale, or a scale's weight if that is there. */
} tl_quantised;

/* Whether this is the name of packed codes with more after it, as bitsandbytes has them. */
bool tl_extends_packed_name(tl_text name);

/* An integer tensor is judged as an FP8 one is. */
tl_quantised tl_quantised_classify(tl_typed_name tensor, tl_tensor_lookup lookup);

#endif
