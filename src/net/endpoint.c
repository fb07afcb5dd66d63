#include "net/endpoint.h"

#include <ctype.h>
#include <unistd.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/url.h"
#include "net/object.h"
#include "os/system.h"

/* What a typed URL may have as it is. Spaces and UTF-8 are encoded. */
#define URL_CHARACTERS "%:/?#[]@!$&'()*+,;="

enum {
    DEFAULT_TIMEOUT = 10,
    LONGEST_URL = 16384,
};

const char *tl_variable(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

static bool replace(char **field, char *value) {
    free(*field);
    *field = value;
    return value != NULL;
}

/* Returns a copy, which is empty if the URL lacks the part; or NULL. */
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
static void build_origin(tl_builder *text, const tl_curl *curl, tl_curl_url *url, unsigned flags) {
    static const unsigned parts[] = {TL_CURLUPART_SCHEME, TL_CURLUPART_HOST, TL_CURLUPART_PORT};
    static const char *const separators[] = {"", "://", ":"};
    for (size_t i = 0; i < TL_COUNT_OF(parts); i++) {
        char *part = part_of(curl, url, parts[i], flags);
        text->has_failed |= !part;
        tl_build_string(text, part && part[0] ? separators[i] : "");
        for (const char *at = part; at && *at; at++)
            tl_build(text, (tl_text){&(char){(char)tolower((unsigned char)*at)}, 1});
        free(part);
    }
}

char *tl_origin_of(const tl_curl *curl, const char *url) {
    tl_curl_url *parsed = parse(curl, url);
    if (!parsed)
        return NULL;
    tl_builder origin = {0};
    build_origin(&origin, curl, parsed, TL_CURLU_DEFAULT_PORT);
    curl->destroy_url(parsed);
    return tl_build_finish(&origin);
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
    tl_credentials *ours = &endpoint->credentials;
    char *user = part_of(endpoint->curl, url, TL_CURLUPART_USER, TL_CURLU_URLDECODE);
    if (!user || user[0] == '\0') {
        free(user);
        return user != NULL;
    }
    return replace(&ours->user, user) &&
           replace(&ours->password,
                   part_of(endpoint->curl, url, TL_CURLUPART_PASSWORD, TL_CURLU_URLDECODE));
}

static bool copy_parts(tl_endpoint *endpoint, tl_curl_url *url) {
    char *path = part_of(endpoint->curl, url, TL_CURLUPART_PATH, 0);
    char *query = part_of(endpoint->curl, url, TL_CURLUPART_QUERY, 0);
    const char *slash = path ? strrchr(path, '/') : NULL;
    tl_builder root = {.has_failed = !slash};
    build_origin(&root, endpoint->curl, url, 0);
    if (slash)
        tl_build(&root, (tl_text){path, (size_t)(slash + 1 - path)});
    bool works = replace(&endpoint->root, tl_build_finish(&root)) && query &&
                 replace(&endpoint->query, tl_concatenate(query[0] ? "?" : "", query, "")) &&
                 replace(&endpoint->origin, tl_origin_of(endpoint->curl, endpoint->root)) &&
                 copy_user(endpoint, url);
    free(query);
    free(path);
    return works;
}

tl_status tl_endpoint_set_url(tl_endpoint *endpoint, const char *url, const char *source,
                              tl_error *error) {
    tl_builder text = {0};
    tl_build_encoded(&text, tl_text_of(url), URL_CHARACTERS);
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

/* A typed leaf is requested as it was typed, since a signature may cover its spelling. */
static bool set_leaf(tl_endpoint *endpoint, const char *leaf) {
    bool is_typed = endpoint->kind == TL_ENDPOINT_PLAIN;
    tl_builder raw = {0};
    tl_builder plain = {0};
    tl_build_encoded(&raw, tl_text_of(leaf), is_typed ? URL_CHARACTERS : "");
    tl_build_decoded(&plain, tl_built(&raw));
    tl_text name = plain.has_failed ? TL_LITERAL("/") : tl_built(&plain);
    if (memchr(name.data, '/', name.size) || memchr(name.data, '\0', name.size)) {
        plain.size = 0;
        tl_build_string(&plain, leaf);
    }
    endpoint->raw_leaf = tl_build_finish(&raw);
    endpoint->leaf = tl_build_finish(&plain);
    return endpoint->raw_leaf && endpoint->leaf;
}

tl_status tl_endpoint_set_path(tl_endpoint *endpoint, const char *url, size_t folder_size,
                               tl_error *error) {
    tl_builder folder = {0};
    tl_build(&folder, (tl_text){url, folder_size});
    tl_build_string(&folder, url[folder_size - 1] == '/' ? "" : "/");
    endpoint->folder = tl_build_finish(&folder);
    endpoint->path = tl_concatenate(url, "", "");
    return endpoint->folder && endpoint->path && set_leaf(endpoint, url + folder_size)
               ? TL_OK
               : tl_fail_memory(error);
}

tl_status tl_copy_secret(char **copy, const char *start, const char *secret, const char *source,
                         tl_error *error) {
    tl_text trimmed;
    if (!tl_read_secret(secret, &trimmed))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s has characters that no token has", source);
    tl_builder line = {0};
    tl_build_string(&line, start);
    tl_build(&line, trimmed);
    return replace(copy, tl_build_finish(&line)) ? TL_OK : tl_fail_memory(error);
}

tl_status tl_endpoint_set_token(tl_endpoint *endpoint, const char *start, const char *secret,
                                const char *source, tl_error *error) {
    return tl_copy_secret(&endpoint->credentials.header, start, secret, source, error);
}

static bool is_peer(const tl_endpoint *endpoint) {
    const char *list = tl_variable("TENSORLIFT_PEERS");
    bool is_listed = false;
    while (list && !is_listed && *(list += strspn(list, ", \t\n"))) {
        tl_builder text = {0};
        size_t size = strcspn(list, ", \t\n");
        tl_build_string(&text, tl_is_url(list) ? "" : "http://");
        tl_build(&text, (tl_text){list, size});
        char *url = tl_build_finish(&text);
        char *origin = url ? tl_origin_of(endpoint->curl, url) : NULL;
        is_listed = origin && strcmp(origin, endpoint->origin) == 0;
        free(origin);
        free(url);
        list += size;
    }
    return is_listed;
}

static tl_status locate_plain(tl_endpoint *endpoint, const char *url, tl_error *error) {
    tl_status status = tl_endpoint_set_url(endpoint, url, "this", error);
    if (status != TL_OK)
        return status;
    tl_builder text = {0};
    tl_build_public_url(&text, url);
    char *shown = tl_build_finish(&text);
    if (!shown)
        return tl_fail_memory(error);
    const char *slash = strrchr(strstr(shown, "://") + 3, '/');
    status = tl_endpoint_set_path(endpoint, shown,
                                  slash ? (size_t)(slash + 1 - shown) : strlen(shown), error);
    free(shown);
    const char *token = tl_variable("TENSORLIFT_TOKEN");
    if (status == TL_OK && token && !endpoint->credentials.user && is_peer(endpoint))
        status = tl_endpoint_set_token(endpoint, "Authorization: Bearer ", token,
                                       "TENSORLIFT_TOKEN", error);
    return status;
}

/* libcurl keeps a file of certificates parsed only if it is given no folder as well, and parsing it
 * for each connection takes longer than the handshake. */
static bool choose_certificates(tl_endpoint *endpoint) {
    static const char *const names[] = {"AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE",
                                        "REQUESTS_CA_BUNDLE"};
    const char *usual = NULL;
    tl_curl_easy *easy = endpoint->curl->create_easy();
    if (easy)
        endpoint->curl->get(easy, TL_CURLINFO_CAINFO, &usual);
    const char *file = NULL;
    bool is_named = false;
    for (size_t i = endpoint->kind != TL_ENDPOINT_S3; i < TL_COUNT_OF(names) && !file; i++) {
        const char *named = tl_variable(names[i]);
        is_named |= named != NULL;
        file = named && (!usual || strcmp(named, usual) != 0) ? named : NULL;
    }
    if (!file && usual && tl_sys_access(usual, R_OK) == 0)
        file = usual;
    const char *folder = is_named ? NULL : tl_variable("SSL_CERT_DIR");
    bool works = (!file || replace(&endpoint->trusted_file, tl_concatenate(file, "", ""))) &&
                 (!folder || replace(&endpoint->trusted_folder, tl_concatenate(folder, "", "")));
    endpoint->curl->destroy_easy(easy);
    return works;
}

static tl_status read_timeout(tl_endpoint *endpoint, tl_error *error) {
    const char *text = tl_variable("TENSORLIFT_TIMEOUT");
    char *end = NULL;
    unsigned long seconds = text ? strtoul(text, &end, 10) : DEFAULT_TIMEOUT;
    if (seconds == 0 || seconds > 86400 || (end && *end))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "TENSORLIFT_TIMEOUT is a whole number of seconds, from 1 to 86400");
    endpoint->timeout = seconds * TL_SECOND;
    return TL_OK;
}

static tl_status fill(tl_endpoint *endpoint, const char *url, tl_error *error) {
    endpoint->kind = tl_has_scheme(url, "s3")   ? TL_ENDPOINT_S3
                     : tl_has_scheme(url, "hf") ? TL_ENDPOINT_HUB
                                                : TL_ENDPOINT_PLAIN;
    if (endpoint->kind == TL_ENDPOINT_PLAIN && !tl_has_scheme(url, "http") &&
        !tl_has_scheme(url, "https"))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a URL starts with http, https, s3 or hf");
    if (strlen(url) > LONGEST_URL)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a URL may have %d bytes at most", LONGEST_URL);
    tl_status status = tl_curl_start(&endpoint->curl, error);
    if (status == TL_OK)
        status = read_timeout(endpoint, error);
    if (status != TL_OK)
        return status;
    if (!choose_certificates(endpoint))
        return tl_fail_memory(error);
    if (endpoint->kind == TL_ENDPOINT_PLAIN)
        return locate_plain(endpoint, url, error);
    return (endpoint->kind == TL_ENDPOINT_S3 ? tl_s3_locate : tl_hub_locate)(endpoint, url, NULL,
                                                                             error);
}

tl_status tl_endpoint_open(const char *url, tl_endpoint **endpoint, tl_error *error) {
    *endpoint = tl_allocate_zeroed(1, sizeof **endpoint);
    tl_status status = *endpoint ? fill(*endpoint, url, error) : tl_fail_memory(error);
    if (status != TL_OK)
        tl_error_prefix_path(error, tl_show_location(url).text);
    return status;
}

void tl_endpoint_free(tl_endpoint *endpoint) {
    if (!endpoint)
        return;
    tl_objects_free(endpoint->objects);
    tl_credentials *secrets = &endpoint->credentials;
    tl_aws_credentials_free(&secrets->aws);
    char *texts[] = {endpoint->path,   endpoint->folder,       endpoint->leaf,
                     endpoint->root,   endpoint->raw_leaf,     endpoint->query,
                     endpoint->origin, secrets->user,          secrets->password,
                     secrets->header,  endpoint->trusted_file, endpoint->trusted_folder};
    for (size_t i = 0; i < TL_COUNT_OF(texts); i++)
        free(texts[i]);
    free(endpoint);
}

char *tl_endpoint_url(const tl_endpoint *endpoint, const char *relative) {
    tl_builder url = {0};
    tl_builder tidy = {0};
    tl_build_string(&url, endpoint->root);
    size_t size = strlen(endpoint->leaf);
    if (size > 0 && strncmp(relative, endpoint->leaf, size) == 0 && strchr("/", relative[size])) {
        tl_build_string(&url, endpoint->raw_leaf);
        tl_build_string(&url, relative[size] ? "/" : "");
        relative += size;
    }
    tl_build_tidy_path(&tidy, relative);
    if (!tidy.has_failed)
        tl_build_encoded(&url, tl_built(&tidy), "/");
    tl_build_string(&url, endpoint->query);
    url.has_failed |= tidy.has_failed;
    free(tidy.data);
    return tl_build_finish(&url);
}

const char *tl_endpoint_advice(const tl_endpoint *endpoint, int status) {
    const tl_credentials *sent = &endpoint->credentials;
    if (endpoint->kind == TL_ENDPOINT_S3 && !sent->aws.access_key && tl_variable("AWS_PROFILE"))
        return "the profile that AWS_PROFILE names is missing, or has no access key";
    if (endpoint->kind == TL_ENDPOINT_S3)
        return sent->aws.access_key ? "check the AWS credentials, and that the object exists"
                                    : "no AWS credentials were found; set AWS_ACCESS_KEY_ID and "
                                      "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";
    if (endpoint->kind == TL_ENDPOINT_HUB)
        return sent->header ? "check the name, and that the token may read the repository"
                            : "check the name; a private or gated repository needs HF_TOKEN";
    if (sent->header || sent->user)
        return sent->user ? "it refuses the user or the password" : "it refuses TENSORLIFT_TOKEN";
    if (status == 403)
        return endpoint->query[0] ? "the URL's signature may have expired, or be for another file"
                                  : "check the URL, and what the server needs to let you in";
    return "a peer needs TENSORLIFT_TOKEN, and its URL in TENSORLIFT_PEERS";
}
