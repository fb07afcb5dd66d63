#include "net/provider/sigv4.h"

#include "base/arithmetic.h"
#include "base/heap.h"
#include "base/sha256.h"
#include "base/url.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

enum {
    DATE_DIGITS = 8, /* They start the timestamp. */
    SCOPE_PARTS = 4,
};

/* What a signature covers. */
typedef struct signed_parts {
    char timestamp[sizeof "20130524T000000Z"];
    tl_text scope[SCOPE_PARTS];
    tl_builder path;
    const char *query; /* Without its question mark. */
    tl_text values[TL_SIGV4_MOST_HEADERS - 1];
    size_t header_count;
} signed_parts;

/* In the order of their names, as the canonical request lists them. */
static const char *const header_names[] = {"host", "x-amz-content-sha256", "x-amz-date",
                                           "x-amz-security-token"};

/* Encodes every reserved byte and no other, however it was spelt. */
static void build_canonical(tl_builder *builder, tl_text text, bool is_in_query) {
    tl_builder spelt = {0};
    tl_builder decoded = {0};
    for (size_t i = 0; i < text.size; i++)
        tl_build(&spelt, (tl_text){is_in_query && text.data[i] == '+' ? " " : &text.data[i], 1});
    if (!spelt.has_failed)
        tl_build_decoded(&decoded, tl_built(&spelt));
    if (!decoded.has_failed)
        tl_build_encoded(builder, tl_built(&decoded), "");
    builder->has_failed |= spelt.has_failed || decoded.has_failed;
    free(spelt.data);
    free(decoded.data);
}

/* S3 takes ".", ".." and empty segments for parts of the key, so they stay. */
static void build_canonical_path(tl_builder *builder, const char *target) {
    while (*target == '/') {
        size_t size = strcspn(++target, "/?");
        tl_build_string(builder, "/");
        build_canonical(builder, (tl_text){target, size}, false);
        target += size;
    }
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

static void build_header_names(tl_builder *builder, const signed_parts *parts) {
    for (size_t i = 0; i < parts->header_count; i++) {
        tl_build_string(builder, i > 0 ? ";" : "");
        tl_build_string(builder, header_names[i]);
    }
}

static void build_header(tl_builder *builder, const signed_parts *parts, size_t index,
                         const char *separator) {
    tl_build_string(builder, header_names[index]);
    tl_build_string(builder, separator);
    tl_build(builder, parts->values[index]);
}

static void build_scope(tl_builder *builder, const signed_parts *parts) {
    for (size_t i = 0; i < SCOPE_PARTS; i++) {
        tl_build_string(builder, i > 0 ? "/" : "");
        tl_build(builder, parts->scope[i]);
    }
}

static bool hash_canonical_request(const signed_parts *parts, char *hex) {
    tl_builder text = {0};
    tl_build_string(&text, "GET\n");
    tl_build(&text, tl_built(&parts->path));
    tl_build_string(&text, "\n");
    build_canonical_query(&text, parts->query);
    for (size_t i = 0; i < parts->header_count; i++) {
        tl_build_string(&text, "\n");
        build_header(&text, parts, i, ":");
    }
    tl_build_string(&text, "\n\n");
    build_header_names(&text, parts);
    tl_build_string(&text, "\n" EMPTY_SHA256);
    tl_sha256 digest = {.has_failed = text.has_failed};
    tl_sha256_add(&digest, text.data, text.size);
    free(text.data);
    return tl_sha256_finish(&digest, hex, NULL) == TL_OK;
}

static bool derive_signing_key(const signed_parts *parts, const char *secret_key, tl_hmac *key) {
    char *first = tl_concatenate("AWS4", secret_key, "");
    bool works = first && tl_hmac_sha256(tl_text_of(first), parts->scope[0], key);
    for (size_t i = 1; works && i < SCOPE_PARTS; i++)
        works = tl_hmac_sha256((tl_text){key->bytes, sizeof key->bytes}, parts->scope[i], key);
    free(first);
    return works;
}

static bool compute_signature(const signed_parts *parts, const char *secret_key, char *hex) {
    tl_hmac hmac;
    if (!hash_canonical_request(parts, hex) || !derive_signing_key(parts, secret_key, &hmac))
        return false;
    tl_builder text = {0};
    tl_build_string(&text, ALGORITHM "\n");
    tl_build_string(&text, parts->timestamp);
    tl_build_string(&text, "\n");
    build_scope(&text, parts);
    tl_build_string(&text, "\n");
    tl_build_string(&text, hex);
    bool works = !text.has_failed &&
                 tl_hmac_sha256((tl_text){hmac.bytes, sizeof hmac.bytes}, tl_built(&text), &hmac);
    free(text.data);
    tl_sha256_spell(hmac.bytes, hex);
    return works;
}

static char *make_authorization(const signed_parts *parts, const tl_aws_credentials *credentials) {
    char signature[TL_SHA256_DIGITS + 1];
    if (!compute_signature(parts, credentials->secret_key, signature))
        return NULL;
    tl_builder line = {0};
    tl_build_string(&line, "Authorization: " ALGORITHM " Credential=");
    tl_build_string(&line, credentials->access_key);
    tl_build_string(&line, "/");
    build_scope(&line, parts);
    tl_build_string(&line, ", SignedHeaders=");
    build_header_names(&line, parts);
    tl_build_string(&line, ", Signature=");
    tl_build_string(&line, signature);
    return tl_build_finish(&line);
}

/* The Host header goes out with the others, so that no libcurl can spell it another way. */
static bool fill_request(tl_signed_request *request, const signed_parts *parts,
                         const tl_aws_credentials *credentials, const char *origin) {
    tl_builder url = {0};
    tl_build_string(&url, origin);
    tl_build(&url, tl_built(&parts->path));
    tl_build_string(&url, parts->query[0] ? "?" : "");
    tl_build_string(&url, parts->query);
    request->url = tl_build_finish(&url);
    for (size_t i = 0; i < parts->header_count; i++) {
        tl_builder line = {0};
        build_header(&line, parts, i, ": ");
        request->headers[i] = tl_build_finish(&line);
        if (!request->headers[i])
            return false;
    }
    request->headers[parts->header_count] = make_authorization(parts, credentials);
    return request->url && request->headers[parts->header_count];
}

/* A proxy may drop a default port from the header, which would spoil the signature. */
static tl_text host_of(const char *origin) {
    const char *host = strstr(origin, "://") + 3;
    const char *port = strrchr(origin, ':');
    bool is_default = strcmp(port, tl_has_scheme(origin, "https") ? ":443" : ":80") == 0;
    return is_default ? (tl_text){host, (size_t)(port - host)} : tl_text_of(host);
}

bool tl_sigv4_sign(const tl_aws_credentials *credentials, const char *origin, const char *target,
                   time_t now, tl_signed_request *request) {
    *request = (tl_signed_request){0};
    const char *mark = strchr(target, '?');
    signed_parts parts = {.query = mark ? mark + 1 : ""};
    struct tm utc;
    if (!gmtime_r(&now, &utc) ||
        strftime(parts.timestamp, sizeof parts.timestamp, "%Y%m%dT%H%M%SZ", &utc) == 0)
        return false;
    parts.scope[0] = (tl_text){parts.timestamp, DATE_DIGITS};
    parts.scope[1] = tl_text_of(credentials->region);
    parts.scope[2] = TL_LITERAL("s3");
    parts.scope[3] = TL_LITERAL("aws4_request");
    parts.values[parts.header_count++] = host_of(origin);
    parts.values[parts.header_count++] = TL_LITERAL(EMPTY_SHA256);
    parts.values[parts.header_count++] = tl_text_of(parts.timestamp);
    if (credentials->session_token)
        parts.values[parts.header_count++] = tl_text_of(credentials->session_token);
    build_canonical_path(&parts.path, target);
    bool works = !parts.path.has_failed && fill_request(request, &parts, credentials, origin);
    free(parts.path.data);
    return works;
}

void tl_signed_request_free(tl_signed_request *request) {
    free(request->url);
    for (size_t i = 0; i < TL_COUNT_OF(request->headers); i++)
        free(request->headers[i]);
}

void tl_aws_credentials_free(tl_aws_credentials *credentials) {
    free(credentials->access_key);
    free(credentials->secret_key);
    free(credentials->session_token);
    free(credentials->region);
    *credentials = (tl_aws_credentials){0};
}

bool tl_is_presigned(const char *url) {
    const char *query = strchr(url, '?');
    return query && (strstr(query, "?X-Amz-Signature=") || strstr(query, "&X-Amz-Signature="));
}
