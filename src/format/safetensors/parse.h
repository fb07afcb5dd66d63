/* From the JSON of a safetensors file to its header. */
#ifndef TL_FORMAT_SAFETENSORS_PARSE_H
#define TL_FORMAT_SAFETENSORS_PARSE_H

#include "format/header.h"

/* Parses `size` bytes of JSON, followed by TL_JSON_PADDING spare ones, from a file of `file_size`
 * bytes. The header owns `text` from here on, after a failure too. */
tl_status tl_header_adopt(char *text, size_t size, uint64_t file_size, bool lenient,
                          tl_header **header, tl_error *error);

/* Makes a header with no tensors from just the metadata in such a text, which it leaves alone. A
 * value that is no string is kept as its JSON. */
tl_status tl_header_of_metadata(const char *text, size_t size, tl_header **header, tl_error *error);

#endif
