#include "driver/zlib.h"

#include <pthread.h>

#include "base/error.h"

#define FUNCTIONS(X) X(unsigned long, crc32, crc32, unsigned long, const unsigned char *, unsigned)

static struct { FUNCTIONS(TL_DECLARE_FUNCTION) } zlib;
static tl_error failure;

static void start(void) {
    static const char *const files[] = {"libz.so.1", NULL};
    static const char *const symbols[] = {FUNCTIONS(TL_NAME_SYMBOL) NULL};
    tl_library_bind(files, symbols, &zlib, "verifying a file of PyTorch's needs the package zlib1g",
                    &failure);
}

tl_status tl_crc32_add(uint32_t *crc, const void *bytes, size_t size, tl_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    if (failure.status != TL_OK)
        return tl_fail_as(error, &failure);
    *crc = (uint32_t)zlib.crc32(*crc, bytes, (unsigned)size);
    return TL_OK;
}
