/* The names that transformers, diffusers, PEFT and Mistral give the files of a checkpoint:
 *
 *   model.safetensors                       model.safetensors.index.json
 *   model-00001-of-00002.safetensors        model.safetensors-00001-of-00002.safetensors
 *
 * and for the variant "fp16":
 *
 *   model.fp16.safetensors                  model.safetensors.index.fp16.json
 *   model.fp16-00001-of-00002.safetensors   model.safetensors.fp16.index.json
 *   model-00001-of-00002.fp16.safetensors   model.fp16.safetensors.index.json */
#ifndef TL_FORMAT_FILENAME_H
#define TL_FORMAT_FILENAME_H

#include "base/text.h"

#define TL_SUFFIX ".safetensors"
#define TL_INDEX_SUFFIX TL_SUFFIX ".index.json"

#define TL_USUAL_STEM "model"
#define TL_DIFFUSERS_STEM "diffusion_pytorch_model"
#define TL_PEFT_STEM "adapter_model"
#define TL_LORA_STEM "pytorch_lora_weights" /* An adapter, as diffusers saves it. */
#define TL_MISTRAL_STEM "consolidated"

#define TL_SINGLE_NAME TL_USUAL_STEM TL_SUFFIX
#define TL_USUAL_INDEX TL_USUAL_STEM TL_INDEX_SUFFIX

/* These name the subfolders that have a model's components: for diffusers and
 * sentence-transformers. */
#define TL_PIPELINE_INDEX "model_index.json"
#define TL_MODULE_INDEX "modules.json"

typedef enum tl_file_role {
    TL_FILE_OTHER, /* Hidden names too. */
    TL_FILE_SHARD,
    TL_FILE_INDEX,
} tl_file_role;

/* It points into the name. */
typedef struct tl_filename {
    const char *text;
    tl_file_role role;
    tl_text stem;    /* "model" */
    tl_text variant; /* Empty for the default one. */
    tl_text digits;  /* Of a shard's number. Empty unless it is numbered. */
    long number;
    long total;
} tl_filename;

tl_filename tl_filename_parse(const char *name);

/* Whether the two are one name, or differ in nothing but a shard's number. */
bool tl_is_same_set(const tl_filename *a, const tl_filename *b);

/* Whether a variant's name, such as "bf16", says that it is a second copy of the weights. */
bool tl_is_copy_variant(tl_text variant);

/* Whether it is "shard-00002-model-00001-of-00003.safetensors", as a rank of a distributed
 * checkpoint names its files. */
bool tl_is_rank_shard(const char *name);

/* Returns the names under which libraries look for PyTorch's files, the likeliest first, and then
 * NULL. */
const char *tl_pytorch_name(size_t number);

/* Whether it is the name of weights in any format, or of their index. */
bool tl_is_weights_name(const char *name);

/* Whether such a name may as well be that of a table or of voices, as spk_dict.pt is. */
bool tl_may_name_other_data(const char *name);

/* Returns the static stem that diffusers or PEFT looks for, if this is one of them, or NULL. */
const char *tl_library_stem(tl_text stem);

/* The same for the name of a file of weights, which may be one of PyTorch's. */
const char *tl_library_stem_of(const char *name);

/* Whether it is one of those stems, and its library reads no shards. It may be NULL. */
bool tl_is_adapter_stem(const char *stem);

#endif
