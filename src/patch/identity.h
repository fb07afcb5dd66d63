/* Content ids. docs/deltas.md defines them. */
#ifndef TL_PATCH_IDENTITY_H
#define TL_PATCH_IDENTITY_H

#include <tensorlift/delta.h>

typedef struct tl_summed_tensor {
    tl_tensor_info info;
    uint32_t crc;
} tl_summed_tensor;

/* It sorts the tensors. */
tl_status tl_identify_content(tl_summed_tensor *tensors, size_t count, tl_content_id *id,
                              tl_error *error);

#endif
