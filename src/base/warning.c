#include "base/warning.h"

void tl_warn(tl_warner warner, const char *format, ...) {
    if (!warner.callback)
        return;
    tl_error warning = {0};
    va_list arguments;
    va_start(arguments, format);
    tl_error_vappend(&warning, format, arguments);
    va_end(arguments);
    warner.callback(warner.context, warning.message);
}
