/* NAME.metadata.json, beside NAME.safetensors. */
#ifndef TL_TOOLS_SIDECAR_H
#define TL_TOOLS_SIDECAR_H

#include <tensorlift/training.h>

typedef struct tl_sidecar {
    char *path; /* The caller frees it, after a failure too. */
    char
        *kept; /* Where a file of that name with other contents went, or NULL. The user frees it. */
} tl_sidecar;

/* It does not wait for the storage, since the model has all that it says. */
tl_status tl_sidecar_write(tl_sidecar *sidecar, const char *path, const tl_value *metadata,
                           tl_error *error);

#endif
