/* Rewriting a model: merged, resharded, cut down, cast, or with other metadata. */
#ifndef TENSORLIFT_CONVERT_H
#define TENSORLIFT_CONVERT_H

#include <tensorlift/model.h>
#include <tensorlift/save.h>
#include <tensorlift/verify.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tl_convert_options {
    size_t struct_size;
    const char *const *only; /* As in tl_load_options. */
    size_t only_count;
    const tl_text *unset; /* Metadata keys to leave out, if the model has them. */
    size_t unset_count;
    bool no_verify; /* Copy tensors even if they do not match the model's checksums. */
    /* Hears of a stored hash that had to change although the payload did not. */
    tl_stored_hash_callback on_hash;
    void *hash_context;
    /* Replace the model itself even with a cast that changes a quantised weight or its scale, makes
     * finite values infinite or makes scales zero, or with just a part of what it holds, as for a
     * key or a file of PyTorch. Otherwise that is TL_ERROR_FORMAT. */
    bool force;
    /* Leave the companions behind. It lies past the padding, which older callers need not zero. */
    bool weights_only __attribute__((aligned(8)));
} tl_convert_options;

/* Streams a model into tl_save(), in bounded memory. `path` may be the model's own. A folder gets
 * the companions too, with the new dtype in the config, and a subfolder for each component.
 *
 * The result has the model's metadata, with that of `save_options` on top. If the model has
 * checksums, the result gets new ones, unless TL_CHECKSUM_KEY is unset. An
 * sshs_model_hash or modelspec.hash_sha256 is computed anew for each file. */
tl_status tl_convert(const tl_model *model, const char *path, const tl_convert_options *options,
                     const tl_save_options *save_options, tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
