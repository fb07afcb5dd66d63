#include "net/provider/provider.h"

#include <ctype.h>

#include "base/error.h"
#include "base/heap.h"

/* These stay as the user typed them in a URL. Spaces and UTF-8 are encoded. */
#define URL_CHARACTERS "%:/?#[]@!$&'()*+,;="

const char *tl_variable(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

const char *tl_either_variable(const char *name, const char *other, const char *otherwise) {
    return tl_variable(name)    ? tl_variable(name)
           : tl_variable(other) ? tl_variable(other)
                                : otherwise;
}

bool tl_copy_setting(char **copy, const char *value) {
    *copy = value ? tl_concatenate(value, "", "") : NULL;
    return !value || *copy;
}

static bool replace(char **field, char *value) {
    free(*field);
    *field = value;
    return value != NULL;
}

/* Returns a copy, which is empty if the URL lacks the part, or NULL if memory runs out. */
static char *part_of(const tl_curl *curl, tl_curl_url *url, unsigned part, unsigned flags) {
    char *theirs = NULL;
    curl->get_part(url, part, &theirs, flags);
    char *ours = tl_concatenate(theirs ? theirs : "", "", "");
    curl->release(theirs);
    return ours;
}

static tl_curl_url *parse(const tl_curl *curl, const char *url) {
    bool is_http = tl_has_scheme(url, "http") || tl_has_scheme(url, "https");
    tl_curl_url *parsed = is_http ? curl->create_url() : NULL;
    if (parsed && curl->set_part(parsed, TL_CURLUPART_URL, url, TL_CURLU_PATH_AS_IS) == 0)
        return parsed;
    curl->destroy_url(parsed);
    return NULL;
}

/* `flags` say whether a default port is spelt out. */
static char *origin_of(const tl_curl *curl, tl_curl_url *url, unsigned flags) {
    char *scheme = part_of(curl, url, TL_CURLUPART_SCHEME, flags);
    char *host = part_of(curl, url, TL_CURLUPART_HOST, flags);
    char *port = part_of(curl, url, TL_CURLUPART_PORT, flags);
    char *origin = scheme && host && port
                       ? tl_format("%s://%s%s%s", scheme, host, port[0] ? ":" : "", port)
                       : NULL;
    for (char *at = origin; at && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    free(port);
    free(host);
    free(scheme);
    return origin;
}

char *tl_origin_of(const tl_curl *curl, const char *url) {
    tl_curl_url *parsed = parse(curl, url);
    char *origin = parsed ? origin_of(curl, parsed, TL_CURLU_DEFAULT_PORT) : NULL;
    curl->destroy_url(parsed);
    return origin;
}

char *tl_target_of(const tl_curl *curl, const char *url) {
    tl_curl_url *parsed = parse(curl, url);
    if (!parsed)
        return NULL;
    char *path = part_of(curl, parsed, TL_CURLUPART_PATH, 0);
    char *query = part_of(curl, parsed, TL_CURLUPART_QUERY, 0);
    char *target = path && query ? tl_concatenate(path, query[0] ? "?" : "", query) : NULL;
    free(query);
    free(path);
    curl->destroy_url(parsed);
    return target;
}

static bool copy_user(tl_endpoint *endpoint, tl_curl_url *url) {
    char *user = part_of(endpoint->curl, url, TL_CURLUPART_USER, TL_CURLU_URLDECODE);
    if (!user || user[0] == '\0') {
        free(user);
        return user != NULL;
    }
    return replace(&endpoint->user, user) &&
           replace(&endpoint->password,
                   part_of(endpoint->curl, url, TL_CURLUPART_PASSWORD, TL_CURLU_URLDECODE));
}

static bool copy_parts(tl_endpoint *endpoint, tl_curl_url *url) {
    char *path = part_of(endpoint->curl, url, TL_CURLUPART_PATH, 0);
    char *query = part_of(endpoint->curl, url, TL_CURLUPART_QUERY, 0);
    const char *slash = path ? strrchr(path, '/') : NULL;
    char *origin = origin_of(endpoint->curl, url, 0);
    char *root =
        origin && slash ? tl_format("%s%.*s", origin, (int)(slash + 1 - path), path) : NULL;
    bool works =
        replace(&endpoint->root, root) && query &&
        replace(&endpoint->query, tl_concatenate(query[0] ? "?" : "", query, "")) &&
        replace(&endpoint->origin, origin_of(endpoint->curl, url, TL_CURLU_DEFAULT_PORT)) &&
        copy_user(endpoint, url);
    free(origin);
    free(query);
    free(path);
    return works;
}

tl_status tl_endpoint_set_url(tl_endpoint *endpoint, char *url, const char *source,
                              tl_error *error) {
    tl_builder text = {.has_failed = !url};
    tl_build_encoded(&text, tl_text_of(url ? url : ""), URL_CHARACTERS);
    free(url);
    char *encoded = tl_build_finish(&text);
    if (!encoded)
        return tl_fail_memory(error);
    tl_curl_url *parsed = parse(endpoint->curl, encoded);
    free(encoded);
    if (!parsed)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s is no well-formed http or https URL", source);
    bool works = copy_parts(endpoint, parsed);
    endpoint->curl->destroy_url(parsed);
    return works ? TL_OK : tl_fail_memory(error);
}

/* An encoded leaf is requested as it was typed, since a signature may cover its spelling. */
static bool set_leaf(tl_endpoint *endpoint, const char *leaf) {
    tl_builder raw = {0};
    tl_builder plain = {0};
    tl_build_encoded(&raw, tl_text_of(leaf),
                     endpoint->provider->has_encoded_urls ? URL_CHARACTERS : "");
    tl_build_decoded(&plain, tl_built(&raw));
    tl_text name = tl_built(&plain);
    if (memchr(name.data, '/', name.size) || memchr(name.data, '\0', name.size)) {
        plain.size = 0;
        tl_build_string(&plain, leaf);
    }
    endpoint->raw_leaf = tl_build_finish(&raw);
    endpoint->leaf = tl_build_finish(&plain);
    return endpoint->raw_leaf && endpoint->leaf;
}

const char *tl_missing_slash(const char *text) {
    return tl_has_suffix(text, "/") ? "" : "/";
}

tl_status tl_endpoint_set_path(tl_endpoint *endpoint, const char *url, const char *rest,
                               tl_error *error) {
    const char *leaf = rest[0] ? strrchr(rest, '/') + 1 : rest;
    endpoint->folder = tl_format("%.*s%s", (int)(leaf - url), url, rest[0] ? "" : "/");
    endpoint->path = tl_concatenate(url, "", "");
    bool works = endpoint->folder && endpoint->path && set_leaf(endpoint, leaf);
    return works ? TL_OK : tl_fail_memory(error);
}

tl_status tl_endpoint_use_hint(tl_endpoint *endpoint, const char *hint, tl_status outcome,
                               tl_error *error) {
    return hint[0] && !endpoint->is_located
               ? endpoint->provider->use_hint(endpoint, hint, outcome, error)
               : outcome;
}

void tl_build_url(tl_builder *builder, const tl_endpoint *endpoint, const char *path) {
    const char *relative = path + strlen(endpoint->folder);
    tl_build_string(builder, endpoint->root);
    size_t size = strlen(endpoint->leaf);
    if (size > 0 && strncmp(relative, endpoint->leaf, size) == 0 && strchr("/", relative[size])) {
        tl_build_string(builder, endpoint->raw_leaf);
        tl_build_string(builder, relative[size] ? "/" : "");
        relative += size;
    }
    tl_builder tidy = {0};
    tl_build_tidy_path(&tidy, relative);
    tl_build_string(&tidy, tidy.size > 0 && tl_has_suffix(relative, "/") ? "/" : "");
    tl_build_encoded(builder, tl_built(&tidy), "/");
    tl_build_string(builder, endpoint->query);
    builder->has_failed |= tidy.has_failed;
    free(tidy.data);
}

const char *tl_key_of(const char *path) {
    return strchr(strstr(path, "://") + 3, '/') + 1;
}

/* The root ends with as many segments as the folder's key has. */
void tl_build_bucket_url(tl_builder *builder, const tl_endpoint *endpoint) {
    const char *root = endpoint->root;
    const char *end = strrchr(root, '/');
    for (const char *at = tl_key_of(endpoint->folder); *at; at++)
        end = *at == '/' ? memrchr(root, '/', (size_t)(end - root)) : end;
    bool has_path = end + 1 > tl_key_of(root);
    tl_build(builder, (tl_text){root, (size_t)(end - root) + !has_path});
}

void tl_build_parameter(tl_builder *builder, const char *start, const char *value) {
    tl_build_string(builder, value ? start : "");
    tl_build_encoded(builder, tl_text_of(value), "");
}

tl_status tl_endpoint_set_bucket_path(tl_endpoint *endpoint, const char *url, const char *usage,
                                      tl_error *error) {
    const char *bucket = strstr(url, "://") + 3;
    const char *rest = bucket + strspn(bucket, TL_BUCKET_CHARACTERS);
    if (rest == bucket || !strchr("/", *rest))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s", usage);
    return tl_endpoint_set_path(endpoint, url, rest, error);
}

tl_status tl_endpoint_set_bucket_url(tl_endpoint *endpoint, const char *base_url,
                                     const char *source, tl_error *error) {
    if (strpbrk(base_url, "?#"))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "%s has a query or a fragment, so no key can follow it", source);
    tl_builder url = {0};
    tl_build_string(&url, base_url);
    tl_build_string(&url, tl_missing_slash(base_url));
    tl_build_encoded(&url, tl_text_of(strstr(endpoint->folder, "://") + 3), "/");
    return tl_endpoint_set_url(endpoint, tl_build_finish(&url), source, error);
}

tl_status tl_copy_secret(char **copy, const char *prefix, const char *secret, const char *source,
                         tl_error *error) {
    tl_text trimmed;
    if (!tl_read_secret(secret, &trimmed))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s has characters that no token has", source);
    char *line = tl_format("%s%.*s", prefix, (int)trimmed.size, trimmed.data);
    return replace(copy, line) ? TL_OK : tl_fail_memory(error);
}

void tl_signed_request_free(tl_signed_request *request) {
    free(request->url);
    for (size_t i = 0; i < TL_COUNT_OF(request->headers); i++)
        free(request->headers[i]);
}
