/* From the pickled object of either format to a header. */
#ifndef TL_FORMAT_TORCH_CONTENTS_H
#define TL_FORMAT_TORCH_CONTENTS_H

#include "format/torch/rebuild.h"

typedef struct tl_located_storage {
    tl_torch_storage storage; /* As its first reference has it. */
    uint64_t offset;          /* In the file, as the format finds it. */
    uint64_t size;
    uint32_t crc; /* 0 if it has none. */
} tl_located_storage;

/* It starts zeroed, with the file. */
typedef struct tl_torch_contents {
    const tl_container_file *file;
    tl_pickle pickle;
    tl_pickle_id root;
    tl_located_storage *storages;
    size_t storage_count;
    tl_names keys;
    tl_crc_range pickle_crc;
    bool is_big_endian;
    bool has_constants; /* TorchScript keeps those apart from the parameters. */
} tl_torch_contents;

/* Lists the storages that the pickle refers to, for the format to locate. */
tl_status tl_torch_list_storages(tl_torch_contents *contents, tl_error *error);

/* If the status is good, makes the header. It frees the contents in any case. */
tl_status tl_torch_finish(tl_torch_contents *contents, tl_status status, tl_header **header,
                          tl_error *error);

#endif
