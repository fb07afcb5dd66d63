/* What a load is to bring in, and where it goes. */
#ifndef TL_LOAD_PLAN_PLAN_H
#define TL_LOAD_PLAN_PLAN_H

#include "load/plan/planned_tensor.h"
#include "load/plan/views.h"
#include "model/model.h"

/* What the library knows about a load, beyond the caller's options. */
typedef struct tl_load_mode {
    bool is_stream;  /* It reads in the caller's order, not that of the files. */
    bool is_ahead;   /* What it leaves out will be wanted next. */
    bool is_alone;   /* It is one of many single requests, so a small view is not worth mapping. */
    tl_views *views; /* One for each shard, for the views to lie in; or NULL. */
    /* If it is one plan of a series: the stored bytes of those before it, and of those after it. */
    uint64_t bytes_before;
    uint64_t bytes_after;
} tl_load_mode;

typedef struct tl_plan {
    tl_model *model;
    tl_planned_tensor *tensors;   /* In the caller's order. */
    tl_planned_tensor **sequence; /* In the order of reading. */
    size_t count;
    tl_load_mode mode;
    size_t alignment;            /* As the caller gave it. */
    tl_context *context;         /* It may be NULL. */
    tl_destination host;         /* The first of the list. */
    tl_destination *destination; /* Where tensors go that name no buffer. */
    bool converts;               /* Some tensor is cast or strided. */
    bool needs_packing;          /* Some tensor for a device is cast or strided. */
    bool has_handed_over;        /* Some tensor may outlive it. */
    uint64_t bytes;
    uint64_t owned_bytes;
    uint64_t stored_bytes; /* What `bytes` are before any cast. */
} tl_plan;

/* The plan counts as a user of the model. */
tl_status tl_plan_create(const tl_model *model, const tl_load_options *options, tl_load_mode mode,
                         tl_plan **plan, tl_error *error);

/* Frees the memory of the tensors that were not handed over, too. It accepts NULL. */
void tl_plan_free(tl_plan *plan);

/* Whether two tensors are read from one drive to one destination. Those that are not can be read at
 * once, so the sequence has them in partitions, unless it is a stream's. */
static inline bool tl_share_partition(const tl_planned_tensor *a, const tl_planned_tensor *b) {
    return a->source->drive == b->source->drive && a->destination == b->destination;
}

/* Returns the first of the model's own sources that it reads, or NULL. */
const tl_source *tl_plan_first_source(const tl_plan *plan);

/* Whether the plan leaves so much of the model out that readahead would mostly be wasted. */
bool tl_plan_is_sparse(const tl_plan *plan);

/* What the tensor's memory must be aligned to. */
size_t tl_plan_alignment(const tl_plan *plan, const tl_planned_tensor *tensor);

/* Warns of what the casts lose: of what the tensors' names tell, and of what was counted. */
void tl_plan_warn_of_casts(const tl_plan *plan, bool of_counts, tl_warner warner);

#endif
