/* Telling the caller of a result that may not be what the user meant. */
#ifndef TL_BASE_WARNING_H
#define TL_BASE_WARNING_H

#include "base/error.h"

typedef struct tl_warner {
    tl_warning_callback callback; /* It may be NULL. */
    void *context;
} tl_warner;

/* For any of the public options that have the callback. */
#define TL_WARNER_OF(options) ((tl_warner){(options)->on_warning, (options)->warning_context})

/* Users' text goes through tl_show() first. */
void tl_warn(tl_warner warner, const char *format, ...) TL_PRINTF(2);

#endif
