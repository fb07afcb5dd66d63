/* The part of DLPack's ABI that we hand tensors over with. A test holds it against the real one. */
#ifndef TL_NATIVE_DLPACK_H
#define TL_NATIVE_DLPACK_H

#include <stdint.h>

enum {
    DL_DEVICE_CPU = 1,

    DL_SIGNED = 0,
    DL_UNSIGNED = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_COMPLEX = 5,
    DL_BOOL = 6,
};

typedef struct dl_tensor {
    void *data;
    int32_t device_type;
    int32_t device_number;
    int32_t rank;
    uint8_t kind;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* NULL means row-major. */
    uint64_t byte_offset;
    void *context;
    void (*release)(struct dl_tensor *self); /* On any thread, with or without the GIL. */
} dl_tensor;

#endif
