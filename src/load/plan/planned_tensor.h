/* One tensor of a plan: which bytes are read, and where they go. */
#ifndef TL_LOAD_PLAN_PLANNED_TENSOR_H
#define TL_LOAD_PLAN_PLANNED_TENSOR_H

#include "format/checksum.h"
#include "format/header.h"
#include "load/plan/slice.h"
#include "memory/destination.h"
#include "memory/lease.h"
#include "model/model.h"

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

typedef struct tl_planned_tensor {
    const tl_tensor_info *stored;
    const tl_tensor_info *info; /* What the caller gets: the same, unless it is sliced. */
    tl_sliced *sliced; /* For a slice, a cast or strides: owns `info` and the layout's grid. */
    const tl_source *source;
    tl_layout layout; /* It counts stored bytes on both sides, whatever the cast. */
    uint64_t origin;  /* Where the first extent is in the source. */
    /* What is read: from the first extent to the last, or the whole blocks that verify them. */
    uint64_t begin;
    uint64_t end;
    tl_check *check;                  /* NULL unless it is being verified. */
    const tl_patched_tensor *patched; /* NULL unless the model is the result of deltas. */
    tl_crc_verdict crc;               /* For a file that has no checksums of ours. */
    tl_destination *destination;
    unsigned char *data; /* NULL until it is placed. */
    tl_lease lease;
    tl_memory_kind memory_kind;
    bool has_gaps;    /* In its memory, as the request's strides have them. */
    bool ends_buffer; /* It is the last one to be read into the buffer that it shares. */
} tl_planned_tensor;

static inline bool tl_is_checked(const tl_planned_tensor *tensor) {
    return tensor->check || tensor->patched || tensor->crc != TL_CRC_UNCHECKED;
}

static inline bool tl_is_cast(const tl_planned_tensor *tensor) {
    return tensor->info->dtype != tensor->stored->dtype;
}

static inline bool tl_has_patches(const tl_planned_tensor *tensor) {
    return tensor->patched && tensor->patched->patch_count > 0;
}

/* Returns what a number of stored bytes, which are whole elements, become in memory. */
static inline uint64_t tl_cast_size(const tl_planned_tensor *tensor, uint64_t size) {
    if (!tl_is_cast(tensor))
        return size;
    return size / (tl_dtype_bits(tensor->stored->dtype) / 8) *
           (tl_dtype_bits(tensor->info->dtype) / 8);
}

/* Whether its bytes lie in memory just as they do in the source. */
static inline bool tl_is_verbatim(const tl_planned_tensor *tensor) {
    return !tensor->layout.grid && !tl_is_cast(tensor);
}

#endif
