/* Decoding the strings of a header's metadata into the values that they spell. */
#ifndef TL_FORMAT_DECODE_H
#define TL_FORMAT_DECODE_H

#include <tensorlift/training.h>

/* The keys are unique. tl_training_metadata_free() releases the result. */
tl_status tl_decode_metadata(const tl_metadata *metadata, size_t count, tl_value **result,
                             tl_error *error);

#endif
