#include "driver/library.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/text.h"

tl_status tl_library_bind(const char *const *files, const char *const *symbols, void *functions,
                          const char *remedy, tl_error *error) {
    void *library = dlopen(files[0], RTLD_NOW | RTLD_LOCAL);
    tl_shown cause = tl_show_string(library ? "" : dlerror());
    for (size_t i = 1; !library && files[i]; i++)
        library = dlopen(files[i], RTLD_NOW | RTLD_LOCAL);
    if (!library)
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
