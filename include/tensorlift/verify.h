/* Holding a whole model against its checksums, and against the hashes that trainers store. */
#ifndef TENSORLIFT_VERIFY_H
#define TENSORLIFT_VERIFY_H

#include <tensorlift/load.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A file's sshs_model_hash or modelspec.hash_sha256, held against its payload. It and its message
 * live while the callback runs. What `shard` and `key` point to lives as long as the model. */
typedef struct tl_stored_hash {
    const tl_shard_info *shard;
    const char *key;
    bool matches;
    const char *message; /* It names the file and the key, and is safe to print. */
} tl_stored_hash;

typedef void (*tl_stored_hash_callback)(void *context, const tl_stored_hash *hash);

typedef struct tl_verify_options {
    size_t struct_size;
    tl_damage_callback on_damage; /* Runs once for each damaged tensor. */
    void *damage_context;
    tl_stored_hash_callback on_hash; /* Runs once for each hash, up to four in a file. */
    void *hash_context;
    tl_progress_callback progress;
    void *progress_context;
} tl_verify_options;

/* Reads every byte, from the storage and not the page cache where the mount allows, in bounded
 * memory. A wrong checksum or hash is TL_ERROR_DAMAGED once all has been read. `*verified`, unless
 * that is NULL, becomes the number of tensors that matched; those in a file without checksums are
 * not counted, and are no error. */
tl_status tl_verify(const tl_model *model, const tl_verify_options *options, size_t *verified,
                    tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
