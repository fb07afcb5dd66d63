/* What a cast loses beyond rounding: counting it, and saying so. */
#ifndef TL_FORMAT_LOSS_H
#define TL_FORMAT_LOSS_H

#include <stdatomic.h>

#include "base/warning.h"
#include "format/quantised.h"

/* Of one tensor. Threads may count at once. */
typedef struct tl_loss {
    tl_quantised quantised;
    _Atomic uint64_t infinite; /* Values that were finite. */
    _Atomic uint64_t zeroed;   /* Values of a scale that were not zero. */
} tl_loss;

/* As tl_cast(). `loss` may be NULL. */
void tl_cast_counting(void *to, tl_dtype to_dtype, const void *from, tl_dtype from_dtype,
                      size_t count, tl_loss *loss);

typedef enum tl_loss_kind {
    TL_LOSS_PACKED,
    TL_LOSS_WEIGHT,
    TL_LOSS_SCALE,
    TL_LOSS_INFINITE,
    TL_LOSS_ZEROED,
    TL_LOSS_KINDS,
} tl_loss_kind;

/* The first tensors with each kind of loss. It starts zeroed, and borrows their names. */
typedef struct tl_loss_report {
    struct tl_loss_list {
        size_t tensors;
        uint64_t values;
        tl_dtype dtype;
        struct tl_loss_example {
            tl_text name;
            tl_text partner;
            uint64_t values;
        } examples[6];
    } lists[TL_LOSS_KINDS];
} tl_loss_report;

/* For a tensor that is cast to `dtype`. The first adds what its name tells, and the second what
 * was counted. */
void tl_loss_report_role(tl_loss_report *report, tl_typed_name tensor, tl_dtype dtype,
                         const tl_loss *loss);
void tl_loss_report_counts(tl_loss_report *report, tl_text name, tl_dtype dtype,
                           const tl_loss *loss);

/* Gives one warning for each kind, about the model at `path`, which may be NULL. */
void tl_loss_warn(const tl_loss_report *report, const char *path, tl_warner warner);

/* Fails with TL_ERROR_FORMAT if there is any loss, for a save that would replace its own input. */
tl_status tl_loss_refuse(const tl_loss_report *report, const char *path, tl_error *error);

#endif
