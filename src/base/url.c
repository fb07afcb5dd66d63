#include "base/url.h"

#include <stdlib.h>
#include <strings.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"
#define DAMAGED_START(scheme, provider) scheme ":/",

bool tl_is_url(const char *text) {
    return strspn(text, LETTERS) > 0 &&
           strncmp(text + strspn(text, LETTERS DIGITS "+.-"), "://", 3) == 0;
}

bool tl_is_damaged_url(const char *text) {
    static const char *const starts[] = {TL_SCHEMES(DAMAGED_START) NULL};
    const char *trimmed = text + strspn(text, " \t\r\n");
    const char *const *start = starts;
    while (*start && strncasecmp(trimmed, *start, strlen(*start)) != 0)
        start++;
    return *start && !tl_is_url(text);
}

bool tl_has_scheme(const char *url, const char *scheme) {
    size_t size = strlen(scheme);
    return strncasecmp(url, scheme, size) == 0 && strncmp(url + size, "://", 3) == 0;
}

/* A password with a bare slash in it ends the authority early, at what looks like a bad port. */
static const char *skip_user(const char *authority) {
    size_t size = strcspn(authority, "/?#");
    const char *at = memrchr(authority, '@', size);
    const char *host = at ? at + 1 : authority;
    const char *port = host[0] == '[' ? NULL : memchr(host, ':', size - (size_t)(host - authority));
    if (port && port + 1 + strspn(port + 1, DIGITS) != authority + size && strchr(port, '@'))
        return strrchr(port, '@') + 1;
    return host;
}

void tl_build_public_url(tl_builder *builder, const char *url) {
    const char *authority = strstr(url, "://") + 3;
    const char *host = skip_user(authority);
    tl_build(builder, (tl_text){url, (size_t)(authority - url)});
    tl_build(builder, (tl_text){host, strcspn(host, "?#")});
}

tl_shown tl_show_location(const char *path_or_url) {
    if (!tl_is_url(path_or_url))
        return tl_show_string(path_or_url);
    tl_builder text = {0};
    tl_build_public_url(&text, path_or_url);
    tl_shown shown = tl_show(text.has_failed ? TL_LITERAL("a URL") : tl_built(&text));
    free(text.data);
    return shown;
}

void tl_build_encoded(tl_builder *builder, tl_text text, const char *kept) {
    static const char hex[] = DIGITS "ABCDEF";
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte && (strchr(LETTERS DIGITS "-._~", byte) || strchr(kept, byte)))
            tl_build(builder, (tl_text){&text.data[i], 1});
        else
            tl_build(builder, (tl_text){(char[]){'%', hex[byte >> 4], hex[byte & 15]}, 3});
    }
}

void tl_build_decoded(tl_builder *builder, tl_text text) {
    for (size_t i = 0; i < text.size; i++) {
        char digits[3] = "";
        char byte = text.data[i];
        if (byte == '%' && i + 2 < text.size)
            memcpy(digits, &text.data[i + 1], 2);
        if (strspn(digits, DIGITS "abcdefABCDEF") == 2) {
            byte = (char)strtol(digits, NULL, 16);
            i += 2;
        }
        tl_build(builder, (tl_text){&byte, 1});
    }
}

void tl_build_tidy_path(tl_builder *builder, const char *path) {
    const char *separator = "";
    for (size_t size = 0; *path; path += size + (path[size] == '/')) {
        size = strcspn(path, "/");
        if (size == 0 || (size == 1 && path[0] == '.'))
            continue;
        tl_build_string(builder, separator);
        tl_build(builder, (tl_text){path, size});
        separator = "/";
    }
}
