/* Loaded tensors. They outlive the model, the set or the stream that they came from. */
#ifndef TENSORLIFT_TENSOR_H
#define TENSORLIFT_TENSOR_H

#include <tensorlift/device.h>
#include <tensorlift/header.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The calls below take the NULL of a missing tensor too, and then give NULL, or the host. */
typedef struct tl_tensor tl_tensor;

/* Lives as long as the tensor. After a slice or a cast, it describes the result. */
const tl_tensor_info *tl_tensor_describe(const tl_tensor *tensor);

/* The elements: row-major, without gaps, writable. Not NULL, even when there are none. */
void *tl_tensor_data(const tl_tensor *tensor);
tl_device tl_tensor_device(const tl_tensor *tensor);

/* Returns what the load's allocator gave as the owner of its memory, or else NULL. */
void *tl_tensor_owner(const tl_tensor *tensor);

/* Frees a tensor that came from tl_tensors_take(), tl_stream_next() or tl_reader_get(), on any
 * thread. Its pages go back to the system at once, except one that a living tensor shares. On a
 * GPU, neighbours may share an allocation, which goes with the last of them. */
void tl_tensor_free(tl_tensor *tensor);

/* The result of a load, in the order of its requests, or else of the model. Threads may share a
 * set, as long as none of them takes a tensor that another one is asking for. The NULL of a
 * load that failed counts as an empty set. */
typedef struct tl_tensors tl_tensors;

size_t tl_tensors_count(const tl_tensors *tensors);

/* These lend a tensor until it is taken or the set is freed. They return NULL when there is no
 * such tensor or it was taken. A name that was requested twice finds the first. */
const tl_tensor *tl_tensors_get(const tl_tensors *tensors, size_t index);
const tl_tensor *tl_tensors_find(const tl_tensors *tensors, tl_text name);

/* Makes the caller the owner of one tensor, or returns NULL as tl_tensors_get() does. */
tl_tensor *tl_tensors_take(tl_tensors *tensors, size_t index);

/* Frees the set and every tensor that was not taken. */
void tl_tensors_free(tl_tensors *tensors);

#ifdef __cplusplus
}
#endif

#endif
