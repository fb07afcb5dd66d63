/* A model: the headers of a file, or of the shards that an index or a folder names. A file is one
 * of safetensors or of PyTorch, and nothing in it is ever run. */
#ifndef TENSORLIFT_MODEL_H
#define TENSORLIFT_MODEL_H

#include <tensorlift/buffer.h>
#include <tensorlift/credentials.h>
#include <tensorlift/header.h>
#include <tensorlift/progress.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A model never changes and holds no lock or thread. It holds no file open unless it is asked to,
 * and a remote one keeps its idle connections. Any number of threads may use it at once, and so may
 * a forked child. */
typedef struct tl_model tl_model;

typedef struct tl_model_options {
    size_t struct_size;
    bool lenient; /* Accept NUL padding after a header, and bytes after a file's last tensor. */
    /* Keep the files open, so that loads get the old bytes after one is replaced or removed. That
     * stops where it would take the upper half of the descriptors that the process may have. */
    bool hold_files;
    /* Runs with zeros while the call is kept waiting, so that it can be cancelled. */
    tl_progress_callback progress;
    void *progress_context;
    tl_warning_callback on_warning; /* Hears of files in a folder that are passed over or merged. */
    void *warning_context;
    const char *variant; /* In a folder, read the files of this variant, such as "fp16". */
    /* Open the models in a folder's subfolders too, if its model_index.json or modules.json names
     * them. A diffusers pipeline then has components, and no shards of its own. */
    bool components;
    /* These two are for URLs. They may run on any thread, until the model is closed and no stream
     * or server uses it. The second hears why requests are about to wait for a long time. */
    tl_credentials_callback credentials;
    void *credentials_context;
    tl_warning_callback on_wait;
    void *wait_context;
    /* Keep just the tensors whose names start with this and a dot, and drop that from their names.
     */
    const char *key;
    bool safetensors_only; /* Refuse PyTorch's files, as safetensors does. */
    /* The paths or URLs of deltas, in their order. The model is then their result, and each load of
     * it verifies what it reads of the base. A wrong base or order is TL_ERROR_CONFLICT; but values
     * that have no checksums in their file are found wrong only by a load, as damage is. */
    const char *const *deltas;
    size_t delta_count;
    uint64_t version; /* Of a published folder. The default is its newest. */
} tl_model_options;

typedef struct tl_shard_info {
    const char *path; /* As tl_model_path(). */
    const char *name; /* As the index spells it, or else the file's own name. */
    uint64_t size;    /* Of the file, in bytes. */
    const tl_header *header;
    bool on_network; /* Whether it is remote, or on a network or FUSE mount. */
} tl_shard_info;

/* Reads and checks every header, and no tensor. `path` is a file, an index or a folder, or
 * the http, https, s3, gs, az or hf URL of one. A URL takes its credentials from the environment.
 * If a save replaces the model meanwhile, this starts again. */
tl_status tl_model_open(const char *path, const tl_model_options *options, tl_model **model,
                        tl_error *error);

/* Loaded tensors and open streams stay valid. */
void tl_model_close(tl_model *model);

/* Absolute, with symbolic links not resolved; or the URL without its user, password and query. */
const char *tl_model_path(const tl_model *model);

/* Returns which version of a published folder it is, or 0. */
uint64_t tl_model_version(const tl_model *model);

/* Tensors are numbered by shard, then in the order of their bytes. The pointers live until the
 * model is closed, and are NULL when there is no such tensor. Finding takes constant time. */
size_t tl_model_tensor_count(const tl_model *model);
const tl_tensor_info *tl_model_tensor(const tl_model *model, size_t index);
const tl_tensor_info *tl_model_find(const tl_model *model, tl_text name);

/* Whether a tensor holds the codes of a quantised weight, as the names beside it tell: packed bits,
 * or 8-bit values that need their scale. Converting those to floats by value is wrong. */
bool tl_model_holds_codes(const tl_model *model, const tl_tensor_info *tensor);

/* Whether a tensor counts as a scale, so that a cast reports the values that it makes zero. */
bool tl_model_holds_scale(const tl_model *model, const tl_tensor_info *tensor);

/* Shards are numbered in the order of their names. */
size_t tl_model_shard_count(const tl_model *model);
const tl_shard_info *tl_model_shard(const tl_model *model, size_t index);

/* Components are numbered in the order of their names, which are those of their folders. Each is a
 * model that lives until this one is closed. The last two are NULL if there is no such component.
 * tl_pull(), tl_fetch(), tl_convert() and tl_serve() cover them; other calls take one at a time. */
size_t tl_model_component_count(const tl_model *model);
const tl_model *tl_model_component(const tl_model *model, size_t index);
const char *tl_model_component_name(const tl_model *model, size_t index);

/* Whether each tensor has bytes of its own in its shard, at its offset and in row-major order. That
 * is so in safetensors files, except for those of a distributed checkpoint, and without deltas. */
bool tl_model_is_viewable(const tl_model *model);

/* Returns the `count` globals that its pickles name. They live until the model is closed. */
const tl_global *tl_model_globals(const tl_model *model, size_t *count);

/* Maps a local shard's whole file copy-on-write, and reads none of it. It is the file that was
 * opened, or else this fails. The caller releases the buffer, which may outlive the model. */
tl_status tl_model_map_shard(const tl_model *model, size_t index, tl_buffer **buffer,
                             tl_error *error);

/* Whether all of its files seem to be in the page cache, by a few samples of each. */
bool tl_model_is_cached(const tl_model *model);

/* As tl_header_metadata(), for all shards together. The first shard to have a key supplies it. */
const tl_metadata *tl_model_metadata(const tl_model *model, size_t *count);

#ifdef __cplusplus
}
#endif

#endif
