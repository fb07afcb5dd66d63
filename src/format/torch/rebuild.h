/* What PyTorch's functions would make of the values in a pickle: storages, and views of them. */
#ifndef TL_FORMAT_TORCH_REBUILD_H
#define TL_FORMAT_TORCH_REBUILD_H

#include "format/torch/globals.h"

#define TL_LONGEST_STORAGE_KEY 256

typedef struct tl_torch_storage {
    tl_text key; /* Its name in the file. */
    const tl_known_global *type;
    uint64_t size; /* In bytes, as the next two are. */
    /* The part that this reference takes, which only in old files is not the whole. */
    uint64_t view_offset;
    uint64_t view_size;
} tl_torch_storage;

/* Returns false unless the value is a sound reference to a storage. */
bool tl_rebuild_storage(const tl_pickle *pickle, tl_pickle_id id, tl_torch_storage *storage);

typedef struct tl_torch_tensor {
    const char *refusal; /* If it is set, nothing else is. */
    tl_torch_storage storage;
    tl_dtype dtype;
    unsigned encoding;
    size_t rank;
    uint64_t offset; /* In bytes, within the storage. */
    uint64_t size;   /* The bytes of its elements, or UINT64_MAX if that is more. */
    uint64_t shape[TL_MOST_TILE_RANK];
    uint64_t strides[TL_MOST_TILE_RANK];
} tl_torch_tensor;

/* A storage that stands alone counts too. */
bool tl_is_torch_tensor(const tl_pickle *pickle, tl_pickle_id id);

/* Returns the state of a tensor that has attributes, or that wraps others. Otherwise None. */
tl_pickle_id tl_attributes_of(const tl_pickle *pickle, tl_pickle_id id);

/* Returns NULL if the tensor lies within its storage or is refused, and otherwise what is wrong. */
const char *tl_rebuild_tensor(const tl_pickle *pickle, tl_pickle_id id, tl_torch_tensor *tensor);

/* Reads a sequence or a torch.Size of up to TL_MOST_TILE_RANK numbers. */
bool tl_rebuild_size(const tl_pickle *pickle, tl_pickle_id id, uint64_t *numbers, size_t *count);

#endif
