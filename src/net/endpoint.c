#include "net/endpoint.h"

#include <unistd.h>

#include "base/error.h"
#include "base/heap.h"
#include "net/http/session.h"
#include "net/object.h"
#include "net/provider/keys.h"
#include "os/system.h"

#define SCHEME_ROW(scheme, provider) {scheme, &(provider)},

enum {
    DEFAULT_TIMEOUT = 10,
    LONGEST_URL = 16384,
};

static const struct {
    const char *scheme;
    const tl_provider *provider;
} schemes[] = {TL_SCHEMES(SCHEME_ROW)};

const tl_provider *tl_provider_of(const char *url) {
    for (size_t i = 0; i < TL_COUNT_OF(schemes); i++) {
        if (tl_has_scheme(url, schemes[i].scheme))
            return schemes[i].provider;
    }
    return NULL;
}

static tl_status choose_provider(tl_endpoint *endpoint, const char *url, tl_error *error) {
    size_t count = TL_COUNT_OF(schemes);
    if ((endpoint->provider = tl_provider_of(url)))
        return TL_OK;
    tl_error_set(error, TL_ERROR_ARGUMENT, "a URL starts with %s", schemes[0].scheme);
    for (size_t i = 1; i < count; i++)
        tl_error_append(error, "%s%s", i + 1 < count ? ", " : " or ", schemes[i].scheme);
    return TL_ERROR_ARGUMENT;
}

/* libcurl keeps a file of certificates parsed only if it is given no folder as well, and parsing it
 * for each connection takes longer than the handshake. */
static bool choose_certificates(tl_endpoint *endpoint) {
    const char *names[] = {endpoint->provider->ca_variable, "CURL_CA_BUNDLE", "SSL_CERT_FILE",
                           "REQUESTS_CA_BUNDLE"};
    const char *usual = NULL;
    tl_curl_easy *easy = endpoint->curl->create_easy();
    if (easy)
        endpoint->curl->get(easy, TL_CURLINFO_CAINFO, &usual);
    const char *file = NULL;
    bool is_named = false;
    for (size_t i = names[0] ? 0 : 1; i < TL_COUNT_OF(names) && !file; i++) {
        const char *named = tl_variable(names[i]);
        is_named |= named != NULL;
        file = named && (!usual || strcmp(named, usual) != 0) ? named : NULL;
    }
    /* The wheel's libcurl does not know where this system keeps them. */
    const char *places[] = {usual, "/etc/ssl/certs/ca-certificates.crt",
                            "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"};
    for (size_t i = 0; usual && !file && i < TL_COUNT_OF(places); i++)
        file = tl_sys_access(places[i], R_OK) == 0 ? places[i] : NULL;
    const char *folder = is_named ? NULL : tl_variable("SSL_CERT_DIR");
    endpoint->ca_file = file ? tl_concatenate(file, "", "") : NULL;
    endpoint->ca_folder = folder ? tl_concatenate(folder, "", "") : NULL;
    endpoint->curl->destroy_easy(easy);
    return (!file || endpoint->ca_file) && (!folder || endpoint->ca_folder);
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

static tl_status read_credentials_mode(tl_endpoint *endpoint, tl_error *error) {
    const char *mode = tl_variable("TENSORLIFT_CREDENTIALS");
    endpoint->is_anonymous = mode && strcmp(mode, "none") == 0;
    if (mode && !endpoint->is_anonymous && strcmp(mode, "sdk") != 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "TENSORLIFT_CREDENTIALS is sdk, none or unset");
    return TL_OK;
}

static tl_status fill(tl_endpoint *endpoint, const char *url, tl_error *error) {
    tl_status status = choose_provider(endpoint, url, error);
    if (status == TL_OK && strlen(url) > LONGEST_URL)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a URL may have %d bytes at most", LONGEST_URL);
    if (status == TL_OK)
        status = tl_curl_start(&endpoint->curl, error);
    if (status == TL_OK)
        status = read_timeout(endpoint, error);
    if (status == TL_OK)
        status = read_credentials_mode(endpoint, error);
    if (status != TL_OK)
        return status;
    return choose_certificates(endpoint) ? endpoint->provider->open(endpoint, url, error)
                                         : tl_fail_memory(error);
}

tl_status tl_endpoint_open(const char *url, tl_endpoint_options options,
                           tl_cancel_check cancel_check, tl_endpoint **result, tl_error *error) {
    tl_endpoint *endpoint = *result = tl_allocate_zeroed(1, sizeof *endpoint);
    if (!endpoint)
        return tl_fail_memory(error);
    endpoint->references = 1;
    endpoint->options = options;
    tl_status status = fill(endpoint, url, error);
    if (endpoint->is_anonymous) {
        free(endpoint->authorization);
        endpoint->authorization = NULL;
    } else if (status == TL_OK) {
        status = tl_renew_keys(endpoint, NULL, false, cancel_check, error);
    }
    if (status != TL_OK)
        tl_error_prefix_path(error, tl_show_location(url).text);
    return status;
}

tl_endpoint *tl_endpoint_retain(tl_endpoint *endpoint) {
    if (endpoint)
        endpoint->references++;
    return endpoint;
}

void tl_endpoint_release(tl_endpoint *endpoint) {
    if (!endpoint || --endpoint->references > 0)
        return;
    tl_endpoint_close_connections(endpoint);
    tl_keys_free(endpoint->keys);
    tl_objects_free(endpoint->objects);
    if (endpoint->state)
        endpoint->provider->free_state(endpoint->state);
    char *texts[] = {endpoint->path,
                     endpoint->folder,
                     endpoint->leaf,
                     endpoint->root,
                     endpoint->raw_leaf,
                     endpoint->query,
                     endpoint->origin,
                     endpoint->user,
                     endpoint->password,
                     endpoint->authorization,
                     endpoint->ca_file,
                     endpoint->ca_folder,
                     endpoint->hub_entry.path,
                     endpoint->hub_entry.revision,
                     endpoint->hub_entry.subfolder};
    for (size_t i = 0; i < TL_COUNT_OF(texts); i++)
        free(texts[i]);
    free(endpoint);
}
