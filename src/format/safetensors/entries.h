/* Reading the JSON of a safetensors header. */
#ifndef TL_FORMAT_SAFETENSORS_ENTRIES_H
#define TL_FORMAT_SAFETENSORS_ENTRIES_H

#include "format/header.h"

/* Fills in the tensors and the metadata as they stand in the text, repeated names included. */
tl_status tl_header_read_entries(tl_header *header, size_t size, bool lenient, tl_error *error);

#endif
