#include "driver/library.h"

#include <dlfcn.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"

/* The system's copy comes first, since that gets security updates. */
static void *open_bundled(const char *file) {
#ifdef TL_HAS_BUNDLED_LIBRARIES
    char path[128];
    snprintf(path, sizeof path, "$ORIGIN/_libraries/%s", file);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
#else
    (void)file;
    return NULL;
#endif
}

tl_status tl_library_bind(const char *const *files, const char *const *symbols, void *functions,
                          const char *remedy, tl_error *error) {
    void *library = dlopen(files[0], RTLD_NOW | RTLD_LOCAL);
    tl_shown cause = tl_show_string(library ? "" : dlerror());
    for (size_t i = 1; !library && files[i]; i++)
        library = dlopen(files[i], RTLD_NOW | RTLD_LOCAL);
    if (!library && !(library = open_bundled(files[0])))
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "%s; %s", cause.text, remedy);
    for (size_t i = 0; symbols[i]; i++) {
        void *function = dlsym(library, symbols[i]);
        if (!function)
            return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "%s is too old to have %s; %s", files[0],
                           symbols[i], remedy);
        memcpy((char *)functions + i * sizeof function, &function, sizeof function);
    }
    return TL_OK;
}
