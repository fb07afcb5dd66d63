/* Preloaded on a kernel without modules, where the real cuFile would spin on /proc/modules. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *divert(const char *path) {
    return strcmp(path, "/proc/modules") == 0 && access(path, F_OK) != 0 ? "/dev/null" : path;
}

FILE *fopen(const char *path, const char *mode) {
    FILE *(*real)(const char *, const char *) = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, "fopen");
    return real(divert(path), mode);
}

FILE *fopen64(const char *path, const char *mode) {
    return fopen(path, mode);
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return openat(AT_FDCWD, divert(path), flags, mode);
}
