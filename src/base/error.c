#include "base/error.h"

#include <stdio.h>

#include "base/arithmetic.h"
#include "base/text.h"

const char *tl_status_name(tl_status status) {
    static const char *const names[] = {
        [TL_OK] = "ok",
        [TL_ERROR_ARGUMENT] = "argument",
        [TL_ERROR_NOT_FOUND] = "not_found",
        [TL_ERROR_FORMAT] = "format",
        [TL_ERROR_IO] = "io",
        [TL_ERROR_MEMORY] = "memory",
        [TL_ERROR_UNSUPPORTED] = "unsupported",
        [TL_ERROR_CHANGED] = "changed",
        [TL_ERROR_CANCELLED] = "cancelled",
        [TL_ERROR_DAMAGED] = "damaged",
        [TL_ERROR_FULL] = "full",
        [TL_ERROR_CONFLICT] = "conflict",
    };
    return (size_t)status < TL_COUNT_OF(names) ? names[status] : "unknown";
}

void tl_error_vappend(tl_error *error, const char *format, va_list arguments) {
    char addition[sizeof error->message + 4];
    vsnprintf(addition, sizeof addition, format, arguments);
    /* Escaping again changes nothing, and cuts a message that is too long between characters. */
    size_t used = strlen(error->message);
    tl_text_escape(tl_text_of(addition), error->message + used, sizeof error->message - used);
}

void tl_error_set(tl_error *error, tl_status status, const char *format, ...) {
    if (!error)
        return;
    error->status = status;
    error->system_code = 0;
    error->message[0] = '\0';
    va_list arguments;
    va_start(arguments, format);
    tl_error_vappend(error, format, arguments);
    va_end(arguments);
}

void tl_error_append(tl_error *error, const char *format, ...) {
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    tl_error_vappend(error, format, arguments);
    va_end(arguments);
}

void tl_error_prefix_path(tl_error *error, const char *path) {
    if (!error)
        return;
    tl_error cause = *error;
    error->message[0] = '\0';
    tl_error_append(error, "%s: %s", tl_show_string(path).text, cause.message);
}

void tl_error_set_system(tl_error *error, int code, const char *path, const char *action) {
    if (!error)
        return;
    tl_error_set(error, tl_status_of_errno(code), "cannot %s: %s", action, strerror(code));
    error->system_code = code;
    if (path)
        tl_error_prefix_path(error, path);
}
