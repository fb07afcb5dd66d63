/* Tests on a GPU: the stand-in's, or a real one if TENSORLIFT_REAL_GPU is set. */
#ifndef TESTS_GPUS_H
#define TESTS_GPUS_H

#include "../standin/standin.h"
#include "fixture.h"

#define GPU ((tl_device){TL_DEVICE_CUDA, 0})

/* ThreadSanitizer makes the stand-in's copies ten times slower, so it gets fewer rounds of them. */
#ifdef __SANITIZE_THREAD__
#define IS_THOROUGH false
#else
#define IS_THOROUGH true
#endif

/* NULL on a real GPU. */
extern standin_state *fake;

/* A test must leave nothing of the drivers' behind, and violate none of their rules. */
int enter_gpu(void **state);
int leave_gpu(void **state);
#define GPU_TEST(function)                                                                         \
    { #function, function, enter_gpu, leave_gpu, NULL }

/* A test for both ways to a GPU gets its options from gpu_options(state). */
extern tl_engine gpu_engines[2];
#define GPU_TEST_EVERY_WAY(function)                                                               \
    {#function " (auto)", function, enter_gpu, leave_gpu, &gpu_engines[0]}, {                      \
#function " (cufile)", function, enter_gpu, leave_gpu, &gpu_engines[1]                     \
    }
tl_load_options gpu_options(void **state);

bool use_standins(void);
void need_standin(void);

/* Makes a folder for seam.system_root in which cuFile meets no trap. */
void write_harmless_system(void);

/* Returns a tensor's bytes, from any device. The caller frees them. */
unsigned char *fetch(const tl_tensor *tensor);

#endif
