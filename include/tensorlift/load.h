/* Loading: all at once, into the caller's buffers, or as a stream. */
#ifndef TENSORLIFT_LOAD_H
#define TENSORLIFT_LOAD_H

#include <tensorlift/buffer.h>
#include <tensorlift/context.h>
#include <tensorlift/model.h>
#include <tensorlift/progress.h>
#include <tensorlift/store.h>
#include <tensorlift/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tl_engine {
    TL_ENGINE_AUTO = 0,    /* Whichever suits the mount, or has measured fastest. */
    TL_ENGINE_THREADS = 1, /* Blocking reads on many threads. */
    TL_ENGINE_URING = 2,   /* A deep io_uring queue. */
    /* Copy-on-write views of the file, populated in parallel. As with any mapping, they show
     * later writes to the file, and touching one after the file was cut short raises SIGBUS. */
    TL_ENGINE_MAP = 3,
    /* GPUDirect Storage, which also reads into host memory. A file that it refuses is read by
     * threads instead, and the report says so. */
    TL_ENGINE_CUFILE = 4,
    TL_ENGINE_HTTP = 5, /* Parallel ranged requests. It is the one for URLs, and for them alone. */
} tl_engine;

typedef enum tl_cache {
    TL_CACHE_AUTO = 0,   /* Copy the ranges that are in the page cache; read the rest directly. */
    TL_CACHE_KEEP = 1,   /* Read through the page cache, leaving the file there. */
    TL_CACHE_BYPASS = 2, /* Always read directly. */
} tl_cache;

/* These return a static name such as "auto", or NULL for an unknown value. */
const char *tl_engine_name(tl_engine engine);
const char *tl_cache_name(tl_cache cache);

/* start:stop:step along one dimension, as NumPy reads it: negative positions count from the end,
 * and positions out of range are clamped, so INT64_MAX and INT64_MIN stand for the two ends. */
typedef struct tl_slice {
    size_t dimension;
    int64_t start;
    int64_t stop;
    int64_t step; /* 0 means 1. */
} tl_slice;

/* As the dimension of a request's only slice: all the elements in row-major order, as one
 * dimension. The result has rank 1. */
#define TL_FLATTENED SIZE_MAX

/* One tensor to load. A name may be requested more than once. */
typedef struct tl_request {
    size_t struct_size;
    tl_text name;
    const tl_slice *slices; /* At most one for each dimension; the others are taken whole. */
    size_t slice_count;
    /* Where to put it, or NULL for memory of its own. Destinations that may overlap are refused. No
     * byte outside them is written; what they hold after a failure is unspecified. */
    tl_buffer *buffer;
    size_t buffer_offset;
    tl_dtype dtype; /* Overrides that of the options, and applies to packed codes too. */
    /* For a buffer: the bytes between neighbours along each dimension of the result, each a
     * positive multiple of the element's size. NULL means row-major without gaps. */
    const int64_t *strides;
    /* For a buffer on a GPU: it replaces that of the options, for all tensors on that GPU. */
    void *cuda_stream;
} tl_request;

/* Hears of a tensor that does not match its checksums, on the thread that called the library.
 * `message` names the file and the tensor, is safe to print, and lives while the callback runs. */
typedef void (*tl_damage_callback)(void *context, const tl_tensor_info *tensor,
                                   const char *message);

/* Nothing that these point to is needed once tl_load() or tl_stream_open() returns, except the
 * callbacks' contexts, wrapped memory and the store. */
typedef struct tl_load_options {
    size_t struct_size;
    const tl_request *requests; /* NULL means every tensor of the model. */
    size_t request_count;
    const char *const *only; /* Keep just the names that match one of these shell patterns. */
    size_t only_count;       /* A pattern that matches nothing is an error. */
    tl_engine engine;
    tl_cache cache;
    /* Of the tensors' memory: a power of two up to 4096. The default is 64, 256 on a GPU, and for a
     * view the element's size, which is also the least. Less lets more direct reads land in place.
     */
    size_t alignment;
    /* For a stream: the bytes it may hold. The default is 1 GiB. It holds fewer where the process
     * has little memory left. */
    uint64_t budget;
    /* Runs at the start, at the end, and at least ten times a second in between, even if nothing
     * arrives. A load that is too small for threads reports only its start and end. */
    tl_progress_callback progress;
    void *progress_context;
    size_t threads;      /* Up to 1024. The default follows the usable CPUs and the mount. */
    size_t queue_depth;  /* Reads in flight on the uring or http engine, up to 1024. */
    size_t request_size; /* The largest read: a power of two from 4 KiB to 16 MiB. */
    /* Cast to F64, F32, F16 or BF16, with PyTorch's rounding. That applies to tensors of those
     * dtypes and of the FP8 ones. The others are left alone, and so are packed codes that a
     * quantised model stores under a float dtype. */
    tl_dtype dtype;
    /* Hold the stored bytes against the file's checksums, if it has any. A slice reads the blocks
     * that it touches, whole. Damage is TL_ERROR_DAMAGED, once everything has been read. */
    bool verify;
    tl_damage_callback on_damage;
    void *damage_context;
    /* Neither use nor change stored tunings. That also holds for a load that names its engine,
     * threads, queue depth or request size, and wherever TENSORLIFT_TUNE is 0. */
    bool no_tune;
    tl_store *store;   /* Of tunings. The default is the one in the default storage. */
    tl_device device;  /* Of the tensors that have no buffer. */
    void *cuda_stream; /* For that device; or if it is the host, for the first GPU of a request. */
    /* Gives those tensors memory of the caller's own on that device, unless they are empty. It runs
     * on the thread that called the library, and returns NULL to fail the load. `release` gets
     * `*owner` when the tensor is freed, on whichever thread does that; it may be NULL. */
    void *(*allocate)(void *context, const tl_tensor_info *tensor, void **owner);
    void (*release)(void *owner);
    void *allocator_context;
    tl_warning_callback on_warning; /* Hears what a cast loses. */
    void *warning_context;
    /* With the map engine: hand out a view even of a tensor that the file does not align to its
     * element's size, as safetensors does. Otherwise that one is copied. */
    bool unaligned_views;
    /* May be NULL. It runs before `allocate` is asked for several tensors in a row, and hears
     * which. A caching allocator can then take memory for all of them at once. */
    void (*reserve)(void *context, const tl_tensor_info *const *tensors, size_t count);
    tl_context *context; /* It may be NULL. A reader then keeps one of its own. */
    /* Copy what the page cache has of a local file from a mapping, as safetensors does for NumPy.
     * That spares a slice the bytes between its rows, but raises SIGBUS if the file is cut short
     * during the copy itself. */
    bool copy_from_mapping;
} tl_load_options;

typedef struct tl_report {
    tl_engine engine;      /* The one that did the work; never TL_ENGINE_AUTO. */
    const char *reason;    /* Why that one, and what was refused on the way. */
    bool tuned;            /* Whether it started with settings from the store. */
    size_t threads;        /* That read or copied. */
    uint64_t bytes;        /* Of the tensors that have arrived. */
    uint64_t read_bytes;   /* Asked of the files, with merged gaps and block edges. */
    uint64_t direct_bytes; /* The part of read_bytes that went around the page cache. */
    size_t verified;       /* Tensors that matched their checksums. */
    size_t queue_depth;    /* The most reads in flight, over all threads. */
    size_t request_size;
    uint64_t cufile_bytes; /* The part of read_bytes that cuFile moved. */
    const char *transport; /* For a URL: "rdma" unless that was absent or gave way; else "http". */
    uint64_t rdma_bytes;   /* The part of read_bytes that came by RDMA. */
} tl_report;

/* Loads the tensors and returns when all have arrived, or when no read is in flight any more
 * after a failure. The caller frees the result. `tensors` may be NULL, for a caller who gave
 * every request a buffer. */
tl_status tl_load(const tl_model *model, const tl_load_options *options, tl_tensors **tensors,
                  tl_error *error);

/* Lives as long as the set, and is NULL if that is. */
const tl_report *tl_tensors_report(const tl_tensors *tensors);

/* A load that hands each tensor over while later ones are read. One thread at a time may use it,
 * in the process that opened it. */
typedef struct tl_stream tl_stream;

tl_status tl_stream_open(const tl_model *model, const tl_load_options *options, tl_stream **stream,
                         tl_error *error);

/* Waits for the next tensor, in the order of the requests or else of the model, and makes the
 * caller its owner. After the last one, `*tensor` is NULL. A failure repeats on later calls, and
 * leaves no read in flight. TL_ERROR_DAMAGED is the exception: it takes the place of one tensor,
 * and the stream goes on with the next.
 *
 * A tensor counts against the budget until the next call, so a caller who frees each one before
 * asking again stays within the budget. One that is larger than the budget is read alone. Freed
 * pages that wait to be used again may add an eighth of the budget, or the pool of a context. */
tl_status tl_stream_next(tl_stream *stream, tl_tensor **tensor, tl_error *error);

/* Describes the work so far. Lives until the next call on the stream. */
const tl_report *tl_stream_report(tl_stream *stream);

/* Cancels what is left, and returns when no read is in flight. */
void tl_stream_close(tl_stream *stream);

#ifdef __cplusplus
}
#endif

#endif
