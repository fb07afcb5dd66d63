#include "net/http/request.h"

#include <fcntl.h>

#include <tensorlift/version.h>

#include "base/heap.h"
#include "net/provider/keys.h"

enum {
    MOST_REDIRECTS = 10,
    RECEIVE_SIZE = 512 * 1024,
};

static int close_on_exec(void *context, int descriptor, unsigned purpose) {
    (void)context;
    (void)purpose;
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return 0;
}

static bool add_header(tl_http_request *request, const char *line) {
    if (!line || line[0] == '\0')
        return true;
    tl_curl_list *longer = request->curl->append(request->headers, line);
    request->headers = longer ? longer : request->headers;
    return longer != NULL;
}

static void set_constants(tl_http_request *request, const tl_endpoint *endpoint) {
    const tl_curl *curl = request->curl;
    tl_curl_easy *easy = request->easy;
    /* HTTP/2 would put all ranges on one connection, and one connection is slow. */
    curl->set(easy, TL_CURLOPT_HTTP_VERSION, (long)TL_CURL_HTTP_VERSION_1_1);
    curl->set(easy, TL_CURLOPT_BUFFERSIZE, (long)RECEIVE_SIZE);
    curl->set(easy, TL_CURLOPT_NOSIGNAL, 1L);
    /* Or a cancel would wait for a name's lookup to end. Before 7.87, it does. */
    curl->set(easy, TL_CURLOPT_QUICK_EXIT, 1L);
    curl->set(easy, TL_CURLOPT_PATH_AS_IS, 1L);
    curl->set(easy, TL_CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl->set(easy, TL_CURLOPT_USERAGENT, "tensorlift/" TL_VERSION);
    curl->set(easy, TL_CURLOPT_ERRORBUFFER, request->message);
    curl->set(easy, TL_CURLOPT_SOCKOPTFUNCTION, close_on_exec);
    if (endpoint->ca_file)
        curl->set(easy, TL_CURLOPT_CAINFO, endpoint->ca_file);
    if (endpoint->ca_file || endpoint->ca_folder)
        curl->set(easy, TL_CURLOPT_CAPATH, endpoint->ca_folder);
}

static bool add_signature(tl_http_request *request, tl_request_summary summary) {
    const tl_endpoint *endpoint = request->endpoint;
    tl_signed_request changes = {0};
    bool works =
        endpoint->provider->sign(endpoint, request->keys, summary, &changes) &&
        (!changes.url || request->curl->set(request->easy, TL_CURLOPT_URL, changes.url) == 0);
    for (size_t i = 0; works && i < TL_COUNT_OF(changes.headers); i++)
        works = add_header(request, changes.headers[i]);
    tl_signed_request_free(&changes);
    return works;
}

static bool add_bearer_token(tl_http_request *request, const char *token) {
    char *line = tl_concatenate(TL_BEARER, token, "");
    bool works = line && add_header(request, line);
    free(line);
    return works;
}

static bool add_credentials(tl_http_request *request, tl_request_summary summary) {
    const tl_endpoint *endpoint = request->endpoint;
    const tl_keys *keys = request->keys;
    if (endpoint->provider->sign && !add_signature(request, summary))
        return false;
    if (keys)
        return keys->access_key[0] || add_bearer_token(request, keys->token);
    return add_header(request, endpoint->authorization) &&
           request->curl->set(request->easy, TL_CURLOPT_USERNAME, endpoint->user) == 0 &&
           request->curl->set(request->easy, TL_CURLOPT_PASSWORD, endpoint->password) == 0;
}

/* Waiting for "100 Continue" would cost a round trip for each body. */
static bool set_method(tl_http_request *request, const char *method) {
    if (strcmp(method, "HEAD") == 0)
        return request->curl->set(request->easy, TL_CURLOPT_NOBODY, 1L) == 0;
    return strcmp(method, "GET") == 0 ||
           (request->curl->set(request->easy, TL_CURLOPT_CUSTOMREQUEST, method) == 0 &&
            add_header(request, "Expect:"));
}

bool tl_prepare_request(tl_http_request *request, tl_request_summary summary,
                        const char *extra_header, tl_cancel_check cancel_check) {
    const tl_curl *curl = request->curl;
    bool is_same_origin = request->location->is_same_origin;
    curl->reset(request->easy);
    curl->destroy_list(request->headers);
    request->headers = NULL;
    request->message[0] = '\0';
    request->keys = is_same_origin ? tl_current_keys(request->endpoint, cancel_check) : NULL;
    summary.url = request->location->url;
    set_constants(request, request->endpoint);
    return curl->set(request->easy, TL_CURLOPT_URL, summary.url) == 0 &&
           curl->set(request->easy, TL_CURLOPT_RANGE, summary.range) == 0 &&
           set_method(request, summary.method) &&
           (!is_same_origin || add_credentials(request, summary)) &&
           add_header(request, extra_header) &&
           curl->set(request->easy, TL_CURLOPT_HTTPHEADER, request->headers) == 0;
}

tl_location *tl_location_create(const char *url, bool is_same_origin, tl_location *previous) {
    tl_location *location = tl_allocate(sizeof *location + strlen(url) + 1, 1);
    if (location) {
        *location = (tl_location){previous, is_same_origin};
        memcpy(location->url, url, strlen(url) + 1);
    }
    return location;
}

void tl_begin_chain(tl_http_request *request, tl_object *object, bool bypasses_cache) {
    free(request->redirect);
    request->redirect = NULL;
    request->redirects = 0;
    request->object = object;
    request->endpoint = object->endpoint;
    request->path = object->path;
    request->cached = object->cached;
    request->location = bypasses_cache ? object->location : request->cached;
    request->uses_cache = request->location != object->location;
}

const char *tl_follow_redirect(tl_http_request *request) {
    const char *url = NULL;
    request->curl->get(request->easy, TL_CURLINFO_REDIRECT_URL, &url);
    if (++request->redirects > MOST_REDIRECTS)
        return "the server redirects more than 10 times";
    if (url && tl_has_scheme(request->location->url, "https") && tl_has_scheme(url, "http"))
        return "the server redirects from https to plain http, which is refused";
    char *origin = url ? tl_origin_of(request->curl, url) : NULL;
    if (!origin)
        return "the server redirects to something that is no http or https URL";
    bool stays = strcmp(origin, request->endpoint->origin) == 0;
    tl_location *redirect =
        tl_location_create(url, stays && request->location->is_same_origin, NULL);
    free(origin);
    if (!redirect)
        return "out of memory";
    free(request->redirect);
    request->location = request->redirect = redirect;
    return NULL;
}

/* Other threads may be using the old location, so it stays until the object goes. */
void tl_cache_redirect(const tl_http_request *request) {
    tl_location *old = request->cached;
    if (strcmp(request->location->url, old->url) == 0)
        return;
    tl_location *copy =
        tl_location_create(request->location->url, request->location->is_same_origin, old);
    if (copy && !atomic_compare_exchange_strong(&request->object->cached, &old, copy))
        free(copy);
}
