/* A GPU, its memory, and pinning the host's. Any thread may make these calls. */
#ifndef TL_MEMORY_GPU_H
#define TL_MEMORY_GPU_H

#include <stdbool.h>
#include <stdint.h>

#include <tensorlift/device.h>

#include "driver/cuda.h"
#include "os/topology.h"

enum {
    TL_MOST_GPUS = 64,
    TL_GPU_ALIGNMENT = 256, /* Of every allocation. */
};

/* It lives as long as the process. */
typedef struct tl_gpu {
    const tl_cuda *cuda;
    tl_cuda_context context;
    int number;
    int count; /* Of all that the process sees. */
    char name[128];
    const tl_node *node; /* NULL if the system names none. */
} tl_gpu;

/* `*gpu` is NULL for the host. */
tl_status tl_gpu_find(tl_device device, const tl_gpu **gpu, tl_error *error);

static inline tl_device tl_device_of(const tl_gpu *gpu) {
    return gpu ? (tl_device){TL_DEVICE_CUDA, gpu->number} : (tl_device){TL_DEVICE_CPU, 0};
}

/* Makes the context current, and returns 0 if that worked. Leaving takes what entering returned.
 * Both do nothing for the host. */
tl_cuda_result tl_gpu_enter(const tl_gpu *gpu);
void tl_gpu_leave(const tl_gpu *gpu, tl_cuda_result entered);

/* As those two, for giving something back. A context's timer does that at any moment, and must not
 * spoil a graph that another thread is capturing. */
typedef struct tl_gpu_cleanup {
    tl_cuda_result entered;
    tl_cuda_result relaxed;
    unsigned capture_mode;
} tl_gpu_cleanup;
tl_gpu_cleanup tl_gpu_begin_cleanup(const tl_gpu *gpu);
void tl_gpu_end_cleanup(const tl_gpu *gpu, tl_gpu_cleanup cleanup);

/* Fails unless the driver counts so many bytes as free. Where the GPU shares the host's memory, it
 * counts the page cache as used. So this explains a failure, and is no reason not to try. */
tl_status tl_gpu_check_room(const tl_gpu *gpu, uint64_t size, tl_error *error);

/* Fails unless the range starts and ends in this GPU's memory. */
tl_status tl_gpu_check_range(const tl_gpu *gpu, const void *data, size_t size, tl_error *error);

tl_status tl_gpu_allocate(const tl_gpu *gpu, size_t size, unsigned char **data, tl_error *error);
void tl_gpu_free(const tl_gpu *gpu, void *data);

/* Returns a DMA buffer's descriptor for the pages that the range touches, or -1. */
int tl_gpu_export(const tl_gpu *gpu, void *data, size_t size);

/* Copies from and to memory that is not pinned work too, only more slowly. */
bool tl_gpu_pin(const tl_gpu *gpu, void *data, size_t size);
void tl_gpu_unpin(const tl_gpu *gpu, void *data);

#endif
