/* What the globals in PyTorch's pickles stand for. */
#ifndef TL_FORMAT_TORCH_GLOBALS_H
#define TL_FORMAT_TORCH_GLOBALS_H

#include "format/torch/pickle.h"

typedef enum tl_global_role {
    TL_GLOBAL_UNKNOWN, /* PyTorch would import it, and might call it. */
    TL_GLOBAL_DATA,    /* It makes a value and does nothing else, as all those below do. */
    TL_GLOBAL_ORDERED_DICT,
    TL_GLOBAL_DTYPE,
    TL_GLOBAL_STORAGE,
    /* Calling one of these gives a tensor. */
    TL_GLOBAL_TENSOR,       /* (storage, offset, shape, strides, grad, hooks, bits) */
    TL_GLOBAL_TYPED_TENSOR, /* The same, with a dtype before the bits. */
    TL_GLOBAL_PARAMETER,    /* (tensor, ...) */
    TL_GLOBAL_SUBCLASS,     /* (function, class, its arguments, state) */
    TL_GLOBAL_REFUSED,
    TL_GLOBAL_NUMPY_ARRAY, /* It is refused too, and is not among what PyTorch trusts. */
} tl_global_role;

typedef struct tl_known_global {
    const char *name;
    tl_global_role role;
    tl_dtype dtype;      /* Of a dtype or a storage. It is 0 if safetensors has no such dtype. */
    unsigned size;       /* Of one of their elements. */
    const char *refusal; /* Why such a tensor cannot be read. */
} tl_known_global;

/* It takes any value, and never returns NULL. */
const tl_known_global *tl_look_up_global(const tl_pickle *pickle, tl_pickle_id id);

static inline const tl_known_global *tl_callable_of(const tl_pickle *pickle, tl_pickle_id object) {
    return tl_look_up_global(pickle, tl_pickle_part(pickle, object, TL_OBJECT_CALLABLE));
}

/* Gives the header the globals that the pickle names. Returns false when memory runs out. */
bool tl_list_globals(const tl_pickle *pickle, tl_header *header);

#endif
