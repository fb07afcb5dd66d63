/* Keeping what is expensive to set up from one call to the next. */
#ifndef TENSORLIFT_CONTEXT_H
#define TENSORLIFT_CONTEXT_H

#include <stddef.h>
#include <stdint.h>

#include <tensorlift/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It keeps the threads, io_uring rings, descriptors, staging, pinned memory, CUDA streams and
 * events that a call leaves, and the memory of tensors that were freed. A call that has no context
 * makes its own of those, and leaves none behind.
 *
 * Any number of threads and calls may share one. In a forked child it keeps nothing, and calls
 * work as if they had none. */
typedef struct tl_context tl_context;

typedef struct tl_context_options {
    size_t struct_size;
    /* The most bytes of freed tensors that it keeps, beyond the budgets of open streams. The
     * default is 64 MiB, or less where the process has little memory left. */
    uint64_t pool_size;
    uint64_t idle_ms; /* What is not used for this long is given back. The default is 2000. */
} tl_context_options;

tl_status tl_context_open(const tl_context_options *options, tl_context **context, tl_error *error);

/* Gives back all that is not in use, and returns when its threads have ended. It accepts NULL. */
void tl_context_trim(tl_context *context);

/* The streams, readers, saves and tensors that use it stay valid. */
void tl_context_close(tl_context *context);

#ifdef __cplusplus
}
#endif

#endif
