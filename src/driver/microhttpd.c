#include "driver/microhttpd.h"

#include <pthread.h>

#include "base/error.h"

static struct {
    tl_mhd functions;
    tl_error failure;
} driver;

static void start(void) {
    static const char *const files[] = {"libmicrohttpd.so.12", NULL};
    static const char *const symbols[] = {TL_MHD_FUNCTIONS(TL_NAME_SYMBOL) NULL};
    tl_library_bind(files, symbols, &driver.functions, "serving needs the package libmicrohttpd12",
                    &driver.failure);
}

tl_status tl_mhd_start(const tl_mhd **mhd, tl_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    *mhd = &driver.functions;
    return driver.failure.status == TL_OK ? TL_OK : tl_fail_as(error, &driver.failure);
}
