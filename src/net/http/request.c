/* Where a request goes, and what it may carry there. We follow redirects ourselves, so that one
 * rule covers every kind of credential: none leaves the endpoint's origin. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include <tensorlift/version.h>

#include "base/heap.h"
#include "base/url.h"
#include "net/http/transfer.h"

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

static bool add_header(tl_transfer *transfer, const char *line) {
    if (!line || line[0] == '\0')
        return true;
    tl_curl_list *longer = transfer->curl->append(transfer->headers, line);
    transfer->headers = longer ? longer : transfer->headers;
    return longer != NULL;
}

static void set_constants(tl_transfer *transfer, const tl_endpoint *endpoint) {
    const tl_curl *curl = transfer->curl;
    tl_curl_easy *easy = transfer->easy;
    /* HTTP/2 would put all ranges on one connection, and one connection is slow. */
    curl->set(easy, TL_CURLOPT_HTTP_VERSION, (long)TL_CURL_HTTP_VERSION_1_1);
    curl->set(easy, TL_CURLOPT_BUFFERSIZE, (long)RECEIVE_SIZE);
    curl->set(easy, TL_CURLOPT_NOSIGNAL, 1L);
    /* Or a cancel would wait for a name's lookup to end. Before 7.87, it does. */
    curl->set(easy, TL_CURLOPT_QUICK_EXIT, 1L);
    curl->set(easy, TL_CURLOPT_PATH_AS_IS, 1L);
    curl->set(easy, TL_CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl->set(easy, TL_CURLOPT_USERAGENT, "tensorlift/" TL_VERSION);
    curl->set(easy, TL_CURLOPT_ERRORBUFFER, transfer->message);
    curl->set(easy, TL_CURLOPT_SOCKOPTFUNCTION, close_on_exec);
    curl->set(easy, TL_CURLOPT_HEADERFUNCTION, tl_transfer_on_header);
    curl->set(easy, TL_CURLOPT_HEADERDATA, transfer);
    curl->set(easy, TL_CURLOPT_WRITEFUNCTION, tl_transfer_on_body);
    curl->set(easy, TL_CURLOPT_WRITEDATA, transfer);
    if (endpoint->trusted_file)
        curl->set(easy, TL_CURLOPT_CAINFO, endpoint->trusted_file);
    if (endpoint->trusted_file || endpoint->trusted_folder)
        curl->set(easy, TL_CURLOPT_CAPATH, endpoint->trusted_folder);
}

static const char *url_of(const tl_transfer *transfer) {
    const tl_redirect *redirect = tl_transfer_redirect(transfer);
    return redirect ? redirect->url : transfer->fetch->object->url;
}

static bool is_at_origin(const tl_transfer *transfer) {
    const tl_redirect *redirect = tl_transfer_redirect(transfer);
    return !redirect || redirect->is_same_origin;
}

/* Each request is signed anew, since a signature covers its path and lasts for minutes only. */
static bool add_signature(tl_transfer *transfer, const tl_endpoint *endpoint) {
    tl_signed_request request = {0};
    char *target = tl_target_of(transfer->curl, url_of(transfer));
    bool works =
        target &&
        tl_sigv4_sign(&endpoint->credentials.aws, endpoint->origin, target, time(NULL), &request) &&
        transfer->curl->set(transfer->easy, TL_CURLOPT_URL, request.url) == 0;
    for (char **line = request.headers; works && *line; line++)
        works = add_header(transfer, *line);
    tl_signed_request_free(&request);
    free(target);
    return works;
}

static bool add_credentials(tl_transfer *transfer, const tl_endpoint *endpoint) {
    const tl_credentials *credentials = &endpoint->credentials;
    const tl_curl *curl = transfer->curl;
    if (credentials->aws.access_key)
        return tl_is_presigned(url_of(transfer)) || add_signature(transfer, endpoint);
    return add_header(transfer, credentials->header) &&
           curl->set(transfer->easy, TL_CURLOPT_USERNAME, credentials->user) == 0 &&
           curl->set(transfer->easy, TL_CURLOPT_PASSWORD, credentials->password) == 0;
}

bool tl_prepare_request(tl_transfer *transfer, const char *extra_header) {
    const tl_curl *curl = transfer->curl;
    const tl_endpoint *endpoint = transfer->fetch->object->endpoint;
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, transfer->attempt.first,
             transfer->attempt.end - 1);
    curl->reset(transfer->easy);
    curl->destroy_list(transfer->headers);
    transfer->headers = NULL;
    transfer->message[0] = '\0';
    set_constants(transfer, endpoint);
    return curl->set(transfer->easy, TL_CURLOPT_URL, url_of(transfer)) == 0 &&
           curl->set(transfer->easy, TL_CURLOPT_RANGE, range) == 0 &&
           (!is_at_origin(transfer) || add_credentials(transfer, endpoint)) &&
           add_header(transfer, extra_header) &&
           curl->set(transfer->easy, TL_CURLOPT_HTTPHEADER, transfer->headers) == 0;
}

static tl_redirect *make_redirect(const char *url, bool is_same_origin) {
    tl_redirect *redirect = tl_allocate(sizeof *redirect + strlen(url) + 1, 1);
    if (redirect) {
        *redirect = (tl_redirect){.is_same_origin = is_same_origin};
        memcpy(redirect->url, url, strlen(url) + 1);
    }
    return redirect;
}

const char *tl_follow_redirect(tl_transfer *transfer) {
    const char *url = NULL;
    transfer->curl->get(transfer->easy, TL_CURLINFO_REDIRECT_URL, &url);
    if (++transfer->redirects > MOST_REDIRECTS)
        return "the server redirects more than 10 times";
    if (url && tl_has_scheme(url_of(transfer), "https") && tl_has_scheme(url, "http"))
        return "the server redirects from https to plain http, which is refused";
    char *origin = url ? tl_origin_of(transfer->curl, url) : NULL;
    if (!origin)
        return "the server redirects to something that is no http or https URL";
    bool stays = strcmp(origin, transfer->fetch->object->endpoint->origin) == 0;
    tl_redirect *redirect = make_redirect(url, stays && is_at_origin(transfer));
    free(origin);
    free(transfer->redirect);
    transfer->redirect = redirect;
    return redirect ? NULL : "out of memory";
}

/* Other threads may be using the old shortcut, so it stays until the object goes. */
void tl_cache_redirect(tl_transfer *transfer) {
    tl_object *object = transfer->fetch->object;
    tl_redirect *old = transfer->cached_redirect;
    if (strcmp(url_of(transfer), old ? old->url : object->url) == 0)
        return;
    tl_redirect *redirect = make_redirect(url_of(transfer), is_at_origin(transfer));
    if (redirect)
        redirect->previous = old;
    if (redirect && !atomic_compare_exchange_strong(&object->cached_redirect, &old, redirect))
        free(redirect);
}
