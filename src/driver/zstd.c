#include "driver/zstd.h"

#include <pthread.h>

#include "base/error.h"

static tl_zstd zstd;
static tl_error failure;

static void start(void) {
    static const char *const files[] = {"libzstd.so.1", NULL};
    static const char *const symbols[] = {TL_ZSTD_FUNCTIONS(TL_NAME_SYMBOL) NULL};
    tl_library_bind(files, symbols, &zstd, "deltas need the package libzstd1", &failure);
}

tl_status tl_zstd_start(const tl_zstd **result, tl_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    *result = &zstd;
    return failure.status == TL_OK ? TL_OK : tl_fail_as(error, &failure);
}
