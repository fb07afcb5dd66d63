/* The hash of a loaded tensor. */
#include <tensorlift/hash.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/sha256.h"
#include "load/tensor.h"
#include "memory/device.h"

#define PART (4 * TL_MIB)

static tl_status add_from_gpu(tl_sha256 *digest, const tl_tensor *tensor, void *cuda_stream,
                              tl_error *error) {
    uint64_t size = tl_tensor_describe(tensor)->size;
    void *part = tl_allocate(tl_min(size, PART), 1);
    tl_status status = part ? TL_OK : tl_fail_memory(error);
    for (uint64_t at = 0; status == TL_OK && at < size; at += PART) {
        size_t some = tl_min(size - at, PART);
        status = tl_copy_to_host(tensor->gpu, part, tensor->data + at, some, cuda_stream, error);
        if (status == TL_OK)
            tl_sha256_add(digest, part, some);
    }
    free(part);
    return status;
}

tl_status tl_hash_tensor(const tl_tensor *tensor, void *cuda_stream, char sha256[65],
                         tl_error *error) {
    if (!tensor || !sha256)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_hash_tensor needs a tensor and an output");
    tl_sha256 digest = {0};
    tl_status status = TL_OK;
    if (tensor->gpu)
        status = add_from_gpu(&digest, tensor, cuda_stream, error);
    else
        tl_sha256_add(&digest, tl_tensor_data(tensor), tl_tensor_describe(tensor)->size);
    if (status == TL_OK)
        status = tl_sha256_finish(&digest, sha256, error);
    tl_sha256_drop(&digest);
    return status;
}
