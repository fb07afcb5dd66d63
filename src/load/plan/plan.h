/* What a load is to bring in. The plan's entries become the tensors that the caller gets. */
#ifndef TL_LOAD_PLAN_PLAN_H
#define TL_LOAD_PLAN_PLAN_H

#include "format/checksum.h"
#include "load/plan/layout.h"
#include "load/plan/views.h"
#include "memory/buffer.h"
#include "model/model.h"

typedef struct tl_plan tl_plan;

typedef enum tl_memory_kind {
    TL_MEMORY_OWNED,  /* Memory that we allocate, or have the caller's allocator give. */
    TL_MEMORY_VIEW,   /* A mapping of the file. */
    TL_MEMORY_CALLER, /* A buffer that the request named. */
} tl_memory_kind;

typedef struct tl_check {
    tl_sums sums;
    uint64_t base;            /* Where the whole stored tensor starts in the file. */
    const uint32_t *expected; /* For all of its blocks. NULL if the file's record is unusable. */
    tl_block_sum blocks[];
} tl_check;

struct tl_tensor {
    const tl_tensor_info *stored;
    const tl_tensor_info *info; /* What the caller gets: the same, unless it is cut. */
    tl_sliced *sliced;          /* For a slice or a cast: owns `info` and the layout's grid. */
    tl_plan *plan;
    tl_layout layout; /* It counts stored bytes on both sides, whatever the cast. */
    uint64_t origin;  /* Where the first extent is in the file. */
    /* What is read: from the first extent to the last, or the whole blocks that verify them. */
    uint64_t begin;
    uint64_t end;
    tl_check *check;     /* NULL unless it is being verified. */
    unsigned char *data; /* NULL until it is placed. */
    tl_lease lease;
    uint32_t reads_in_flight; /* Guarded by the pipeline's lock. */
    tl_memory_kind memory_kind;
    bool ends_buffer; /* It is the last one to be read into the buffer that it shares. */
    bool is_on_gpu;
    bool is_taken;
};

/* What the library knows about a load, beyond the caller's options. */
typedef struct tl_load_mode {
    bool is_stream;  /* It reads in the caller's order, not that of the files. */
    bool is_ahead;   /* What it leaves out will be wanted next. */
    bool is_alone;   /* It is one of many single requests, so a small view is not worth mapping. */
    tl_views *views; /* One for each shard, for the views to lie in; or NULL. */
} tl_load_mode;

struct tl_plan {
    atomic_size_t references; /* The load's own, and one for each tensor that was taken. */
    tl_model *model;
    tl_tensor *tensors;   /* In the caller's order. */
    tl_tensor **sequence; /* In the order of reading. */
    size_t count;
    tl_load_mode mode;
    size_t alignment;   /* As the caller gave it. */
    const tl_gpu *gpu;  /* The one that any tensor goes to. */
    bool needs_packing; /* Some tensor for it is cast or strided. */
    uint64_t bytes;
    uint64_t owned_bytes;
    uint64_t stored_bytes; /* What `bytes` are before any cast. */
};

tl_status tl_plan_create(const tl_model *model, const tl_load_options *options, tl_load_mode mode,
                         tl_plan **plan, tl_error *error);

/* Whether the plan leaves so much of the model out that readahead would mostly be wasted. */
bool tl_plan_is_sparse(const tl_plan *plan);

/* Whether nearly all of it is large tensors that need no work once they are read. */
bool tl_plan_is_plain(const tl_plan *plan);

/* Warns of what the casts of these tensors lose: of what their names tell, of what was counted once
 * they have arrived, or of both. */
void tl_warn_of_casts(const tl_tensor *tensors, size_t count, bool of_roles, bool of_counts,
                      tl_warner warner);

/* Makes the caller the owner of a tensor. */
tl_tensor *tl_plan_take(tl_tensor *tensor);

/* Frees the tensors that were not taken, and the plan once the others are freed too. */
void tl_plan_release(tl_plan *plan);

static inline bool tl_tensor_is_cast(const tl_tensor *tensor) {
    return tensor->info->dtype != tensor->stored->dtype;
}

/* Returns what a number of stored bytes, which are whole elements, become in memory. */
static inline uint64_t tl_tensor_cast_size(const tl_tensor *tensor, uint64_t size) {
    if (!tl_tensor_is_cast(tensor))
        return size;
    return size / (tl_dtype_bits(tensor->stored->dtype) / 8) *
           (tl_dtype_bits(tensor->info->dtype) / 8);
}

/* What the tensor's memory must be aligned to. */
size_t tl_tensor_alignment(const tl_tensor *tensor);

#endif
