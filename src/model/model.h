/* An open model. open.c has its shards found, and model.c lists their tensors. */
#ifndef TL_MODEL_MODEL_H
#define TL_MODEL_MODEL_H

#include <stdatomic.h>

#include "base/names.h"
#include "format/quantised.h"
#include "format/safetensors/index.h"
#include "model/assembly.h"
#include "net/endpoint.h"
#include "patch/block.h"

/* A tensor under the name that a key leaves it. */
typedef struct tl_renamed_tensor {
    tl_tensor_info info;
    const tl_tensor_info *original;
} tl_renamed_tensor;

/* A tensor of the result of deltas. Its stored bytes are in row-major order. */
typedef struct tl_patched_tensor {
    tl_tensor_info info;
    const tl_source *source;
    uint64_t offset;
    const uint32_t *stored_crcs; /* For each checksum block, or NULL if nothing is stored. */
    uint32_t crc;                /* Of all of it, once it is patched. */
    tl_patch *patches;           /* In the order in which they apply. */
    size_t patch_count;
} tl_patched_tensor;

/* Whoever patches a model has a struct that starts with this. */
typedef struct tl_patching {
    tl_patched_tensor *tensors;
    void (*destroy)(struct tl_patching *patching);
} tl_patching;

struct tl_model {
    atomic_size_t references; /* Loaded tensors keep it, for their names and shapes. */
    atomic_size_t users;      /* Those that may still read, and so keep held files open. */
    char *path;
    const tl_source_ops *kind; /* Of all its sources. */
    /* NULL unless its path is a URL, whose files may lie in the Hub's cache. */
    tl_endpoint *endpoint;
    tl_endpoint *shard_endpoint; /* NULL unless they lie in a folder of their own below it. */
    char *folder;                /* The path or URL that its shards' names follow. */
    bool is_folder;              /* Its own path names that. */
    char *name;                  /* Of a component. */
    tl_model **components;
    size_t component_count;
    tl_model *original; /* Set in one of whole files. It owns the sources. */
    bool borrows_sources;
    tl_shard index; /* Its path is NULL unless an index named the shards. */
    tl_shard *shards;
    tl_source **sources; /* Those of the shards, as a list. */
    size_t shard_count;
    const tl_tensor_info **tensors;
    size_t tensor_count;
    uint64_t bytes;
    const tl_names *names; /* The table below, or that of a lone file's header. */
    tl_names own_names;
    tl_metadata *metadata;
    size_t metadata_count;
    tl_assembly *assembly;      /* If it is set, all tensors are read through it. */
    tl_renamed_tensor *renamed; /* If it is set, all tensors are these. */
    char *tied_names;           /* The text that some of their names may lie in. */
    tl_patching *patching;      /* If it has tensors, those take the place of all the above. */
    uint64_t version;           /* In a published folder, which is then its path. */
    tl_refusal *refusals;
    size_t refusal_count;
    tl_global *globals;
    size_t global_count;
    atomic_int has_extensions; /* For tl_model_lookup(): 1 or -1, and 0 until the first cast. */
};

/* Where a tensor's bytes are, whatever the container. */
typedef struct tl_stored_tensor {
    const tl_tensor_info *info;
    const tl_source *source;
    uint64_t offset;         /* Of its first element, from the start of the source. */
    const uint64_t *strides; /* In elements. NULL if it is row-major. */
} tl_stored_tensor;

/* Returns NULL unless the model is the result of deltas. */
static inline const tl_patched_tensor *tl_model_patched(const tl_model *model,
                                                        const tl_tensor_info *info) {
    return model->patching && model->patching->tensors ? (const tl_patched_tensor *)info : NULL;
}

static inline tl_stored_tensor tl_model_locate(const tl_model *model, const tl_tensor_info *info) {
    const tl_patched_tensor *patched = (const tl_patched_tensor *)info;
    if (model->patching && model->patching->tensors)
        return (tl_stored_tensor){info, patched->source, patched->offset, NULL};
    if (model->assembly)
        return (tl_stored_tensor){info, &model->assembly->base.source, info->offset, NULL};
    const tl_shard *shard = &model->shards[info->shard];
    return (tl_stored_tensor){info, shard->source, shard->header->data_offset + info->offset,
                              tl_header_strides(shard->header, info)};
}

/* Returns the kind of the sources that its tensors are read from. */
static inline const tl_source_ops *tl_model_read_kind(const tl_model *model) {
    return model->assembly ? model->assembly->base.source.ops : model->kind;
}

/* Returns the tensor as its header or its assembly has it, for a model that is not patched. */
static inline const tl_tensor_info *tl_model_original(const tl_model *model,
                                                      const tl_tensor_info *tensor) {
    return model->renamed ? ((const tl_renamed_tensor *)tensor)->original : tensor;
}

/* Counts through the headers of its shards and any others that it has, and then returns NULL. */
const tl_header *tl_model_header(const tl_model *model, size_t number);

/* For a model that is neither patched nor assembled: gives what the tensor's file says of it, as
 * tl_checksums does. */
tl_status tl_model_find_checksums(const tl_model *model, const tl_tensor_info *tensor,
                                  uint64_t *block_size, const uint32_t **crcs, tl_error *error);

/* Fails for a model that its files are not: the result of deltas, or a published folder. `job` says
 * what would take just the files. */
tl_status tl_model_require_files(const tl_model *model, const char *job, tl_error *error);

/* Returns NULL if it has no such key. */
const tl_metadata *tl_model_find_metadata(const tl_model *model, tl_text key);

/* Whether any of its files has a pickle. */
bool tl_model_is_pytorch(const tl_model *model);

/* Whether it is exactly the tensors that its files' headers list as safetensors does. */
static inline bool tl_model_is_verbatim(const tl_model *model) {
    return !model->assembly && !model->renamed && !model->patching && !tl_model_is_pytorch(model);
}

/* Fails with the reason why a tensor that matches the pattern cannot be read, if there is one. */
tl_status tl_model_check_refusals(const tl_model *model, tl_text pattern, tl_error *error);

/* Whether its shards are files, whose paths are absolute. */
bool tl_model_is_local(const tl_model *model);

/* Returns the file that the model starts from: its index, or else its first shard. */
static inline const tl_shard *tl_model_head(const tl_model *model) {
    return model->index.path ? &model->index : model->shards;
}

/* A model's parts are those that have shards: itself, unless it is a pipeline, and its components.
 */
size_t tl_model_part_count(const tl_model *model);
const tl_model *tl_model_part(const tl_model *model, size_t index);

/* Returns where a part's folder is within the model's: "", or a name and a slash. */
const char *tl_model_part_prefix(const tl_model *model, const tl_model *part);

/* For a reference that only looks at the headers. */
tl_model *tl_model_retain(const tl_model *model);
void tl_model_release(tl_model *model);

/* For one that reads tensors too. tl_model_close() ends it. */
tl_model *tl_model_use(const tl_model *model);

/* Leaves a model that is being opened with no files, so that others can be tried. */
void tl_model_clear(tl_model *model);

/* As tl_model_open(), for options that have been copied. It knows no deltas or versions, but puts
 * all tensors in row-major order if there are deltas. */
tl_status tl_model_open_stored(const char *path, const tl_model_options *options, tl_model **model,
                               tl_error *error);

/* Opens a file for nothing but its metadata, so that the rest of it may be anything. */
tl_status tl_model_open_metadata(const char *path, tl_model **model, tl_error *error);

/* Opens exactly these files of an absolute folder as one model, numbered in the order given. A
 * remote folder needs its endpoint, which is otherwise NULL. */
tl_status tl_model_open_files(tl_endpoint *endpoint, const char *folder, const char *const *names,
                              size_t count, tl_model **model, tl_error *error);

/* Lists the tensors that the index names. Errors blame `index_path`. */
tl_status tl_model_list_indexed(tl_model *model, const tl_index *index, const char *index_path,
                                tl_error *error);

/* Returns the first of the shards' tensors whose names the index omits, or NULL, and counts them.
 */
const tl_tensor_info *tl_model_find_omitted(const tl_model *model, size_t *count);

/* For telling the parts of the model's quantised weights. */
tl_tensor_lookup tl_model_lookup(const tl_model *model);

/* Lists the tensors of all shards. A name that repeats is TL_ERROR_FORMAT. */
tl_status tl_model_list_all(tl_model *model, tl_error *error);

/* Lists the tensors of its assembly, in place of any others. */
tl_status tl_model_list_assembled(tl_model *model, tl_error *error);

/* Makes the table of names anew. */
tl_status tl_model_index_names(tl_model *model, tl_error *error);

/* Makes a model in which each of the shards is one tensor of bytes, header and all. So whole files
 * can go through the pipeline too. */
tl_status tl_model_of_whole_files(const tl_model *model, tl_model **whole, tl_error *error);

/* Makes a model whose one tensor is a range of the source's bytes. It borrows the source. */
tl_status tl_model_of_range(tl_source *source, uint64_t offset, uint64_t size, tl_model **model,
                            tl_error *error);

/* Reads the text of the index again, for the caller to free. */
tl_status tl_model_read_index(const tl_model *model, char **text, tl_canceller *canceller,
                              tl_error *error);

#endif
