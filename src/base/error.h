/* Filling in a tl_error. Every function here accepts a NULL one. */
#ifndef TL_BASE_ERROR_H
#define TL_BASE_ERROR_H

#include <errno.h>
#include <stdarg.h>

#include <tensorlift/error.h>

#define TL_PRINTF(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))

/* Users' text goes through tl_show() first. */
void tl_error_set(tl_error *error, tl_status status, const char *format, ...) TL_PRINTF(3);
void tl_error_append(tl_error *error, const char *format, ...) TL_PRINTF(2);

/* This one needs an error that is not NULL. */
void tl_error_vappend(tl_error *error, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

/* Puts "path: " before the message. */
void tl_error_prefix_path(tl_error *error, const char *path);

/* Sets "path: cannot <action>: <what the errno means>". `path` may be NULL. */
void tl_error_set_system(tl_error *error, int code, const char *path, const char *action);

/* The forms below also yield the status, in a way that the static analyser can follow. */
#define TL_FAIL(error, status, ...)                                                                \
    (tl_error_set((error), (status), __VA_ARGS__), (tl_status)(status))

static inline tl_status tl_status_of_errno(int code) {
    if (code == ENOENT || code == ENOTDIR)
        return TL_ERROR_NOT_FOUND;
    if (code == ENOSPC || code == EDQUOT || code == EFBIG)
        return TL_ERROR_FULL;
    return code == ENOMEM ? TL_ERROR_MEMORY : TL_ERROR_IO;
}

static inline tl_status tl_fail_system(tl_error *error, int code, const char *path,
                                       const char *action) {
    tl_error_set_system(error, code, path, action);
    return tl_status_of_errno(code);
}

static inline tl_status tl_fail_memory(tl_error *error) {
    return TL_FAIL(error, TL_ERROR_MEMORY, "out of memory");
}

/* Hands on a failure that was kept, from another thread or an earlier call. */
static inline tl_status tl_fail_as(tl_error *error, const tl_error *kept) {
    if (error)
        *error = *kept;
    return kept->status;
}

#endif
