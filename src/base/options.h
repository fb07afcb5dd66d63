/* Reading the callers' options. Their structs may come from older or newer headers than ours. */
#ifndef TL_BASE_OPTIONS_H
#define TL_BASE_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

#include <tensorlift/error.h>

/* Copies a struct that starts with its size into `ours`, with zero for the fields it lacks.
 * `theirs` may be NULL. A field that we don't know must be zero. `type` names it in errors. */
tl_status tl_options_copy(void *ours, size_t our_size, const void *theirs, const char *type,
                          tl_error *error);

/* Returns an element of the caller's array of such structs, whose own size is the stride. */
static inline const void *tl_options_at(const void *array, size_t index) {
    return (const char *)array + index * *(const size_t *)array;
}

/* Whether a variable of the environment is 0, off, no or false. */
bool tl_is_switched_off(const char *variable);

/* Whether an environment variable is 1, on, yes or true. */
bool tl_is_switched_on(const char *variable);

#endif
