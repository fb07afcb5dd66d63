#include "driver/curl.h"

#include <pthread.h>

#include "base/error.h"

static struct {
    tl_curl functions;
    tl_error failure;
} driver;

static void start(void) {
    static const char *const files[] = {"libcurl.so.4", "libcurl-gnutls.so.4", NULL};
    static const char *const symbols[] = {TL_CURL_FUNCTIONS(TL_NAME_SYMBOL) NULL};
    if (tl_library_bind(files, symbols, &driver.functions, "URLs need the package libcurl4",
                        &driver.failure) != TL_OK)
        return;
    unsigned result = driver.functions.init(TL_CURL_GLOBAL_DEFAULT);
    if (result != 0)
        tl_error_set(&driver.failure, TL_ERROR_UNSUPPORTED, "libcurl does not start: %s",
                     driver.functions.explain(result));
}

tl_status tl_curl_start(const tl_curl **curl, tl_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    *curl = &driver.functions;
    return driver.failure.status == TL_OK ? TL_OK : tl_fail_as(error, &driver.failure);
}
