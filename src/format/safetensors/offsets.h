/* The tensors must cover the data exactly: no hole, no overlap, nothing missing or left over. */
#ifndef TL_FORMAT_SAFETENSORS_OFFSETS_H
#define TL_FORMAT_SAFETENSORS_OFFSETS_H

#include "format/header.h"

/* Checks that the tensors, sorted by offset, have their shapes' sizes and tile the data. */
tl_status tl_header_check_offsets(const tl_header *header, uint64_t file_size, bool lenient,
                                  tl_error *error);

#endif
