#include "net/provider/sigv4.h"

#include "base/heap.h"
#include "base/sha256.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

enum {
    DATE_DIGITS = 8 /* They start the timestamp. */
};

/* Encodes every reserved byte and no other, however it was spelt. */
static void build_canonical(tl_builder *builder, tl_text text, bool is_in_query) {
    tl_builder spelt = {0};
    tl_builder decoded = {0};
    for (size_t i = 0; i < text.size; i++)
        tl_build(&spelt, (tl_text){is_in_query && text.data[i] == '+' ? " " : &text.data[i], 1});
    tl_build_decoded(&decoded, tl_built(&spelt));
    tl_build_encoded(builder, tl_built(&decoded), "");
    builder->has_failed |= spelt.has_failed || decoded.has_failed;
    free(spelt.data);
    free(decoded.data);
}

/* S3 takes ".", ".." and empty segments for parts of the key, so they stay. */
static char *canonical_url(const char *origin, const char *target) {
    tl_builder url = {0};
    tl_build_string(&url, origin);
    while (*target == '/') {
        size_t size = strcspn(++target, "/?");
        tl_build_string(&url, "/");
        build_canonical(&url, (tl_text){target, size}, false);
        target += size;
    }
    tl_build_string(&url, target);
    return tl_build_finish(&url);
}

/* Returns "name value", to be freed; or NULL. A space sorts before any encoded byte, so these sort
 * by name and then by value, which they would not with an equals sign. */
static char *sortable_parameter(tl_text parameter) {
    const char *sign = memchr(parameter.data, '=', parameter.size);
    size_t name_size = sign ? (size_t)(sign - parameter.data) : parameter.size;
    tl_builder text = {0};
    build_canonical(&text, (tl_text){parameter.data, name_size}, true);
    tl_build_string(&text, " ");
    if (sign)
        build_canonical(&text, (tl_text){sign + 1, parameter.size - name_size - 1}, true);
    return tl_build_finish(&text);
}

static void build_canonical_query(tl_builder *builder, const char *query) {
    char **parameters = tl_allocate(strlen(query) / 2 + 1, sizeof *parameters);
    size_t count = 0;
    while (parameters && *(query += strspn(query, "&"))) {
        tl_text parameter = {query, strcspn(query, "&")};
        parameters[count] = sortable_parameter(parameter);
        builder->has_failed |= !parameters[count];
        count += parameters[count] != NULL;
        query += parameter.size;
    }
    builder->has_failed |= !parameters;
    if (count > 0)
        qsort(parameters, count, sizeof *parameters, tl_compare_strings);
    for (size_t i = 0; i < count; i++) {
        *strchrnul(parameters[i], ' ') = '=';
        tl_build_string(builder, i > 0 ? "&" : "");
        tl_build_string(builder, parameters[i]);
        free(parameters[i]);
    }
    free(parameters);
}

static const char *payload_hash(const tl_sigv4_input *input) {
    return input->has_body ? "UNSIGNED-PAYLOAD" : EMPTY_SHA256;
}

/* Covers the headers that the request has so far, and adds their names to `names`. */
static bool hash_canonical_request(const tl_sigv4_input *input, const tl_signed_request *request,
                                   tl_builder *names, char *hex) {
    const char *target = request->url + strlen(input->origin);
    const char *mark = strchrnul(target, '?');
    tl_builder text = {0};
    tl_build_string(&text, input->method);
    tl_build_string(&text, "\n");
    tl_build(&text, (tl_text){target, (size_t)(mark - target)});
    tl_build_string(&text, "\n");
    build_canonical_query(&text, *mark ? mark + 1 : "");
    for (char *const *line = request->headers; *line; line++) {
        tl_text name = {*line, strcspn(*line, ":")};
        tl_build_string(names, names->size > 0 ? ";" : "");
        tl_build(names, name);
        tl_build_string(&text, "\n");
        tl_build(&text, name);
        tl_build_string(&text, ":");
        tl_build_string(&text, *line + name.size + strlen(": "));
    }
    tl_build_string(&text, "\n\n");
    tl_build(&text, tl_built(names));
    tl_build_string(&text, "\n");
    tl_build_string(&text, payload_hash(input));
    bool works =
        !text.has_failed && !names->has_failed && tl_sha256_of(tl_built(&text), hex, NULL) == TL_OK;
    free(text.data);
    return works;
}

/* Each part of the scope derives the next key, and the last key signs the message. */
static bool compute_signature(const char *secret_key, const char *scope, const char *message,
                              char *hex) {
    char *first = tl_concatenate("AWS4", secret_key, "");
    tl_text key = tl_text_of(first ? first : "");
    tl_hmac hmac;
    bool works = first != NULL;
    for (size_t size = 0; works && *scope; scope += size + (scope[size] == '/')) {
        size = strcspn(scope, "/");
        works = tl_hmac_sha256(key, (tl_text){scope, size}, &hmac);
        key = (tl_text){hmac.bytes, sizeof hmac.bytes};
    }
    works = works && tl_hmac_sha256(key, tl_text_of(message), &hmac);
    if (works)
        tl_sha256_spell(hmac.bytes, hex);
    free(first);
    return works;
}

static char *make_authorization(const tl_sigv4_input *input, const tl_signed_request *request,
                                const char *timestamp) {
    char hex[TL_SHA256_DIGITS + 1];
    tl_builder names = {0};
    char *scope = tl_format("%.*s/%s/s3/aws4_request", DATE_DIGITS, timestamp, input->region);
    char *message = scope && hash_canonical_request(input, request, &names, hex)
                        ? tl_format(ALGORITHM "\n%s\n%s\n%s", timestamp, scope, hex)
                        : NULL;
    char *line = NULL;
    if (message && compute_signature(input->keys->secret_key, scope, message, hex))
        line = tl_format("Authorization: " ALGORITHM
                         " Credential=%s/%s, SignedHeaders=%.*s, Signature=%s",
                         input->keys->access_key, scope, (int)names.size, names.data, hex);
    free(message);
    free(scope);
    free(names.data);
    return line;
}

/* A proxy may drop a default port from the header, which would spoil the signature. */
static tl_text host_of(const char *origin) {
    const char *host = strstr(origin, "://") + 3;
    const char *port = strrchr(origin, ':');
    bool is_default = strcmp(port, tl_has_scheme(origin, "https") ? ":443" : ":80") == 0;
    return is_default ? (tl_text){host, (size_t)(port - host)} : tl_text_of(host);
}

bool tl_sigv4_sign(const tl_sigv4_input *input, tl_signed_request *request) {
    *request = (tl_signed_request){0};
    char timestamp[sizeof "20130524T000000Z"];
    struct tm utc;
    if (!gmtime_r(&input->now, &utc) ||
        strftime(timestamp, sizeof timestamp, "%Y%m%dT%H%M%SZ", &utc) == 0)
        return false;
    /* They are in the order of their names, as the canonical request lists them. The Host header
     * goes out with the others, so that no libcurl can spell it another way. */
    tl_text host = host_of(input->origin);
    char **line = request->headers;
    *line++ = tl_format("host: %.*s", (int)host.size, host.data);
    *line++ = tl_format("x-amz-content-sha256: %s", payload_hash(input));
    *line++ = tl_format("x-amz-date: %s", timestamp);
    if (input->keys->token[0])
        *line++ = tl_format("x-amz-security-token: %s", input->keys->token);
    for (char **made = request->headers; made < line; made++) {
        if (!*made)
            return false;
    }
    /* The path is sent as it is signed, since some servers check the spelling that they get. */
    request->url = canonical_url(input->origin, input->target);
    if (request->url)
        *line = make_authorization(input, request, timestamp);
    return *line != NULL;
}

/* S3 refuses a request that has two signatures. */
static bool is_presigned(const char *url) {
    const char *query = strchr(url, '?');
    return query && (strstr(query, "?X-Amz-Signature=") || strstr(query, "&X-Amz-Signature="));
}

bool tl_sigv4_sign_for(const tl_endpoint *endpoint, const tl_keys *keys, const char *region,
                       tl_request_summary summary, tl_signed_request *request) {
    if (!keys || !keys->access_key[0] || is_presigned(summary.url))
        return true;
    char *target = tl_target_of(endpoint->curl, summary.url);
    tl_sigv4_input input = {keys,   region,           summary.method, endpoint->origin,
                            target, summary.has_body, time(NULL)};
    bool works = target && tl_sigv4_sign(&input, request);
    free(target);
    return works;
}
