/* Binding an optional library at run time. It stays loaded until the process ends. */
#ifndef TL_DRIVER_LIBRARY_H
#define TL_DRIVER_LIBRARY_H

#include <stddef.h>

#include <tensorlift/error.h>

/* A library is a list of X(result, our name, its symbol, parameters...), which these expand into
 * the members of a struct, and into the names to look up for them. */
#define TL_DECLARE_FUNCTION(result, name, symbol, ...) result (*(name))(__VA_ARGS__);
#define TL_NAME_SYMBOL(result, name, symbol, ...) #symbol,

/* Tries each of `files` in turn, and fills `functions`. Both lists end with NULL. `remedy` tells
 * the user what to install. */
tl_status tl_library_bind(const char *const *files, const char *const *symbols, void *functions,
                          const char *remedy, tl_error *error);

#endif
