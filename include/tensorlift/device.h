/* Where memory is.
 *
 * The CUDA driver is loaded on first use. The library works in a GPU's primary context, which it
 * keeps until the process ends, and leaves the calling thread's current context as it was.
 *
 * A `cuda_stream` is a CUstream or cudaStream_t of that context, and NULL is the default stream.
 * The library's copies start after the work that is queued there when a call is made, and are
 * complete when the call hands their result over, so later work on any stream is safe. */
#ifndef TENSORLIFT_DEVICE_H
#define TENSORLIFT_DEVICE_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tl_device_kind {
    TL_DEVICE_CPU = 0,
    TL_DEVICE_CUDA = 1,
} tl_device_kind;

/* Zeroed, it is the host. This struct will not grow. */
typedef struct tl_device {
    tl_device_kind kind;
    int number; /* As in "cuda:1". */
} tl_device;

#ifdef __cplusplus
}
#endif

#endif
