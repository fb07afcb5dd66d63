/* A parsed header. entries.c reads its JSON, and layout.c checks it against the file. */
#ifndef TL_FORMAT_HEADER_H
#define TL_FORMAT_HEADER_H

#include <tensorlift/header.h>

#include "base/names.h"

struct tl_header {
    char *text; /* The JSON, which names and metadata point into. */
    uint64_t data_offset;
    tl_tensor_info *tensors;
    size_t tensor_count;
    uint64_t *dimensions; /* All the shapes, end to end. */
    tl_names names;
    tl_metadata *metadata;
    size_t metadata_count;
};

/* Parses `size` bytes of JSON, followed by TL_JSON_PADDING spare ones, from a file of `file_size`
 * bytes. The header owns `text` from here on, after a failure too. */
tl_status tl_header_adopt(char *text, size_t size, uint64_t file_size, bool lenient,
                          tl_header **header, tl_error *error);

/* Makes a header with no tensors from just the metadata in such a text, which it leaves alone. A
 * value that is no string is kept as its JSON. */
tl_status tl_header_of_metadata(const char *text, size_t size, tl_header **header, tl_error *error);

/* Drops repeated names, sorts the tensors and indexes them. False means out of memory. */
bool tl_header_arrange(tl_header *header);

/* Fills in the tensors and the metadata as they stand in the text, repeated names included. */
tl_status tl_header_read_entries(tl_header *header, size_t size, bool lenient, tl_error *error);

/* Checks that the tensors, sorted by offset, have their shapes' sizes and tile the data. */
tl_status tl_header_check_layout(const tl_header *header, uint64_t file_size, bool lenient,
                                 tl_error *error);

/* Counts the bits of a dtype and a shape. Returns false on overflow. */
bool tl_count_bits(const tl_tensor_info *tensor, uint64_t *bits);

/* For a tensor whose size was checked against its shape. */
static inline uint64_t tl_count_elements(const tl_tensor_info *tensor) {
    return tensor->size * 8 / tl_dtype_bits(tensor->dtype);
}

/* A tl_name_at for an array of tl_metadata. */
tl_text tl_metadata_key_at(const void *metadata, size_t position);

/* What a refusal ends with when leniency would lift it. */
#define TL_LENIENT_HINT "; --lenient (the lenient option) accepts that"

#endif
