/* What the command, Python and the store call the engines and the cache policies. */
#include <tensorlift/load.h>

#include "base/arithmetic.h"

const char *tl_engine_name(tl_engine engine) {
    static const char *const names[] = {"auto", "threads", "uring", "map", "cufile", "http"};
    return (size_t)engine < TL_COUNT_OF(names) ? names[engine] : NULL;
}

const char *tl_cache_name(tl_cache cache) {
    static const char *const names[] = {"auto", "keep", "bypass"};
    return (size_t)cache < TL_COUNT_OF(names) ? names[cache] : NULL;
}
