#include "base/options.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/arithmetic.h"
#include "base/error.h"

tl_status tl_options_copy(void *ours, size_t our_size, const void *theirs, const char *type,
                          tl_error *error) {
    memset(ours, 0, our_size);
    if (!theirs)
        return TL_OK;
    size_t their_size = 0;
    memcpy(&their_size, theirs, sizeof their_size);
    if (their_size < sizeof their_size || their_size % sizeof their_size || their_size > 4 * TL_KIB)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "struct_size is %zu; set it to sizeof(%s)",
                       their_size, type);
    for (size_t i = our_size; i < their_size; i++) {
        if (((const char *)theirs)[i] != 0)
            return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                           "%s sets a field that needs a newer libtensorlift", type);
    }
    memcpy(ours, theirs, tl_min(our_size, their_size));
    return TL_OK;
}

static bool is_one_of(const char *variable, const char *const words[4]) {
    const char *value = getenv(variable);
    for (size_t i = 0; value && i < 4; i++) {
        if (strcasecmp(value, words[i]) == 0)
            return true;
    }
    return false;
}

bool tl_is_switched_off(const char *variable) {
    return is_one_of(variable, (const char *[]){"0", "off", "no", "false"});
}

bool tl_is_switched_on(const char *variable) {
    return is_one_of(variable, (const char *[]){"1", "on", "yes", "true"});
}
