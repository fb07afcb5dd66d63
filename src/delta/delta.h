/* A delta that is open: its index, and the memory that its blocks lie in. */
#ifndef TL_DELTA_DELTA_H
#define TL_DELTA_DELTA_H

#include "patch/index.h"

struct tl_delta {
    tl_delta_info info;
    tl_delta_index index;
    tl_tensors **files;
    size_t file_count;
    unsigned char *planes; /* Of all blocks, or NULL. */
};

/* Reads the files of one delta, and verifies their checksums. It decodes no block. */
tl_status tl_delta_read(const char *const *paths, size_t count, const tl_model_options *options,
                        tl_delta **delta, tl_error *error);

/* Decodes every block, and closes the delta if one is malformed. */
tl_status tl_delta_validate(tl_delta **delta, tl_error *error);

/* Refuses a delta whose base is not the result of the one before. */
tl_status tl_check_order(const tl_delta *earlier, const tl_delta *later, tl_error *error);

/* Fails with TL_ERROR_CONFLICT, and says so if the tensor has the CRC of the result already.
 * `crc` may be NULL. */
tl_status tl_refuse_base(const tl_delta *delta, tl_text name, const uint32_t *crc,
                         const char *problem, tl_error *error);

/* Returns options that have just the callbacks of these. */
tl_model_options tl_callbacks_of(const tl_model_options *options);

#endif
