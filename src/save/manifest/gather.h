/* Reading the caller's tensors as the bytes that a file stores: row-major, and cast. */
#ifndef TL_SAVE_MANIFEST_GATHER_H
#define TL_SAVE_MANIFEST_GATHER_H

#include <stdint.h>

#include <tensorlift/save.h>

#include "format/loss.h"
#include "memory/gpu.h"

typedef struct tl_stride {
    uint64_t count;
    int64_t bytes;
} tl_stride;

typedef struct tl_array {
    const unsigned char *data;
    tl_dtype dtype;
    size_t axis_count;     /* 0 if the elements are row-major without gaps. */
    const tl_stride *axes; /* Innermost first. */
    const tl_gpu *gpu;     /* NULL on the host. */
    void *cuda_stream;
    tl_loss *loss; /* Where a cast counts, or NULL. */
} tl_array;

/* Describes an input that has elements, with as few axes as will do. `axes` has room for its rank.
 */
tl_array tl_array_of(const tl_input *input, tl_stride *axes);

/* Writes the bytes from `offset` on of an array on the host as `dtype`. They may start or end in an
 * element.
 */
void tl_gather(const tl_array *array, tl_dtype dtype, uint64_t offset, size_t size,
               unsigned char *to);

#endif
