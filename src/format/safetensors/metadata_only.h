/* Reading the metadata of a file that cannot be loaded. */
#ifndef TL_FORMAT_SAFETENSORS_METADATA_ONLY_H
#define TL_FORMAT_SAFETENSORS_METADATA_ONLY_H

#include "format/header.h"

/* Reads just the metadata from the header's text. A value that is no string is kept as its JSON. */
tl_status tl_header_read_metadata(tl_header *header, tl_error *error);

#endif
