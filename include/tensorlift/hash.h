/* The hashes by which trainers and model sites know a file, and that of a loaded tensor. */
#ifndef TENSORLIFT_HASH_H
#define TENSORLIFT_HASH_H

#include <tensorlift/model.h>
#include <tensorlift/progress.h>
#include <tensorlift/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* C strings of hex digits: the first two in lower case, the others in upper. It will not grow. */
typedef struct tl_hashes {
    char sha256[65];         /* Of the file. */
    char payload_sha256[65]; /* Of all that follows the header. */
    char autov1[9];          /* Of the 64 KiB at 1 MiB. It is empty for a file under 2 MiB. */
    char autov2[11];         /* The start of sha256. */
    char autov3[13];         /* The start of payload_sha256. */
} tl_hashes;

typedef struct tl_hash_options {
    size_t struct_size;
    tl_progress_callback progress;
    void *progress_context;
} tl_hash_options;

/* Reads a model of one file once, in bounded memory. */
tl_status tl_hash(const tl_model *model, const tl_hash_options *options, tl_hashes *hashes,
                  tl_error *error);

/* Writes the SHA-256 of a loaded tensor's memory, on any device, as a C string in lower case. */
tl_status tl_hash_tensor(const tl_tensor *tensor, void *cuda_stream, char sha256[65],
                         tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
