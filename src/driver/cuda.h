/* The part of the CUDA driver API that we use. A test compiles it against the real cuda.h. */
#ifndef TL_DRIVER_CUDA_H
#define TL_DRIVER_CUDA_H

#include "driver/library.h"

typedef unsigned tl_cuda_result;
typedef unsigned long long tl_cuda_address;
typedef struct CUctx_st *tl_cuda_context;
typedef struct CUstream_st *tl_cuda_stream;
typedef struct CUevent_st *tl_cuda_event;

enum {
    TL_CUDA_ERROR_OUT_OF_MEMORY = 2,
    TL_CUDA_ERROR_NOT_READY = 600,
    TL_CU_STREAM_NON_BLOCKING = 1,
    TL_CU_EVENT_BLOCKING_SYNC = 1,
    TL_CU_EVENT_DISABLE_TIMING = 2,
    TL_CU_MEMHOSTREGISTER_PORTABLE = 1,
    TL_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    TL_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1,
    TL_CU_MEMORYTYPE_HOST = 1,
    TL_CU_MEMORYTYPE_DEVICE = 2,
    TL_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
};

/* One side of a copy of rows. */
typedef struct tl_cuda_rows {
    size_t x;
    size_t y;
    unsigned memory_type;
    const void *host;
    tl_cuda_address device;
    void *array;
    size_t pitch;
} tl_cuda_rows;

typedef struct tl_cuda_copy_2d {
    tl_cuda_rows from;
    tl_cuda_rows to;
    size_t width;
    size_t height;
} tl_cuda_copy_2d;

#define TL_CUDA_FUNCTIONS(X)                                                                       \
    X(tl_cuda_result, init, cuInit, unsigned)                                                      \
    X(tl_cuda_result, explain, cuGetErrorString, tl_cuda_result, const char **)                    \
    X(tl_cuda_result, count_devices, cuDeviceGetCount, int *)                                      \
    X(tl_cuda_result, get_device, cuDeviceGet, int *, int)                                         \
    X(tl_cuda_result, name_device, cuDeviceGetName, char *, int, int)                              \
    X(tl_cuda_result, locate_device, cuDeviceGetPCIBusId, char *, int, int)                        \
    X(tl_cuda_result, swap_capture_mode, cuThreadExchangeStreamCaptureMode, unsigned *)            \
    X(tl_cuda_result, retain_context, cuDevicePrimaryCtxRetain, tl_cuda_context *, int)            \
    X(tl_cuda_result, push_context, cuCtxPushCurrent_v2, tl_cuda_context)                          \
    X(tl_cuda_result, pop_context, cuCtxPopCurrent_v2, tl_cuda_context *)                          \
    X(tl_cuda_result, measure_memory, cuMemGetInfo_v2, size_t *, size_t *)                         \
    X(tl_cuda_result, allocate, cuMemAlloc_v2, tl_cuda_address *, size_t)                          \
    X(tl_cuda_result, deallocate, cuMemFree_v2, tl_cuda_address)                                   \
    X(tl_cuda_result, ask_pointer, cuPointerGetAttribute, void *, unsigned, tl_cuda_address)       \
    X(tl_cuda_result, pin, cuMemHostRegister_v2, void *, size_t, unsigned)                         \
    X(tl_cuda_result, unpin, cuMemHostUnregister, void *)                                          \
    X(tl_cuda_result, fill, cuMemsetD8Async, tl_cuda_address, unsigned char, size_t,               \
      tl_cuda_stream)                                                                              \
    X(tl_cuda_result, upload, cuMemcpyHtoDAsync_v2, tl_cuda_address, const void *, size_t,         \
      tl_cuda_stream)                                                                              \
    X(tl_cuda_result, copy_rows, cuMemcpy2DAsync_v2, const tl_cuda_copy_2d *, tl_cuda_stream)      \
    X(tl_cuda_result, download, cuMemcpyDtoHAsync_v2, void *, tl_cuda_address, size_t,             \
      tl_cuda_stream)                                                                              \
    X(tl_cuda_result, create_stream, cuStreamCreate, tl_cuda_stream *, unsigned)                   \
    X(tl_cuda_result, destroy_stream, cuStreamDestroy_v2, tl_cuda_stream)                          \
    X(tl_cuda_result, await_stream, cuStreamSynchronize, tl_cuda_stream)                           \
    X(tl_cuda_result, hold_stream, cuStreamWaitEvent, tl_cuda_stream, tl_cuda_event, unsigned)     \
    X(tl_cuda_result, create_event, cuEventCreate, tl_cuda_event *, unsigned)                      \
    X(tl_cuda_result, destroy_event, cuEventDestroy_v2, tl_cuda_event)                             \
    X(tl_cuda_result, record_event, cuEventRecord, tl_cuda_event, tl_cuda_stream)                  \
    X(tl_cuda_result, ask_event, cuEventQuery, tl_cuda_event)                                      \
    X(tl_cuda_result, await_event, cuEventSynchronize, tl_cuda_event)

/* NULL with a driver from before CUDA 11.7. */
#define TL_CUDA_NEWER_FUNCTIONS(X)                                                                 \
    X(tl_cuda_result, export_range, cuMemGetHandleForAddressRange, void *, tl_cuda_address,        \
      size_t, unsigned, unsigned long long)

typedef struct tl_cuda {
    TL_CUDA_FUNCTIONS(TL_DECLARE_FUNCTION)
    TL_CUDA_NEWER_FUNCTIONS(TL_DECLARE_FUNCTION)
} tl_cuda;

/* Loads and starts the driver, once. `*count` is the number of GPUs. */
tl_status tl_cuda_start(const tl_cuda **cuda, int *count, tl_error *error);

/* Sets "cuda:N: cannot <action>: <what the result means>", unless the result is 0. */
tl_status tl_cuda_check(tl_cuda_result result, int number, const char *action, tl_error *error);

#endif
