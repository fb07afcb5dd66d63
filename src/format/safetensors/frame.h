/* The start of a file: a little-endian 64-bit length, then that many bytes of JSON. */
#ifndef TL_FORMAT_SAFETENSORS_FRAME_H
#define TL_FORMAT_SAFETENSORS_FRAME_H

#include <tensorlift/error.h>

#include "base/text.h"

#define TL_PREFIX_SIZE sizeof(uint64_t)
#define TL_MAX_HEADER_SIZE 100000000U

/* What a refusal ends with when leniency would lift it. */
#define TL_LENIENT_HINT "; --lenient (the lenient option) accepts that"

/* Reads the length of the JSON from `start`, the first bytes of a file of `file_size` bytes. When
 * this is no safetensors file, the error says what it is instead, if that can be told. */
tl_status tl_frame_read(tl_text start, uint64_t file_size, size_t *json_size, tl_error *error);

/* Whether a file that starts like this is a JSON object, and so cannot be a safetensors file. */
bool tl_frame_is_json(tl_text start);

/* Returns the text without a leading UTF-8 byte-order mark. */
tl_text tl_without_byte_order_mark(tl_text text);

#endif
