/* How long calls report their progress, and how to cancel them. */
#ifndef TENSORLIFT_PROGRESS_H
#define TENSORLIFT_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Hears how many of the tensors' bytes are done, and returns false to cancel. It runs on the
 * thread that called the library. */
typedef bool (*tl_progress_callback)(void *context, uint64_t done, uint64_t total);

#ifdef __cplusplus
}
#endif

#endif
