/* What the names and shapes of its tensors say about a LoRA. */
#ifndef TL_CLI_ADAPTER_H
#define TL_CLI_ADAPTER_H

#include "training/counter.h"

typedef struct adapter {
    const char *type; /* NULL if the model is none. */
    uint64_t least_rank;
    uint64_t most_rank;
} adapter;

/* `modules` may be NULL. It gets the kinds of layer that are targeted, such as "attn1_to_q". */
adapter examine_adapter(const tl_model *model, counter *modules);

/* Returns that part of a layer's name, which ends at `end`. */
tl_text module_of(const char *name, const char *end);

#endif
