/* Plain http:// and https:// URLs. A peer, which is another machine's `tensorlift serve`, has such
 * a URL too, and gets TENSORLIFT_TOKEN if it is listed in TENSORLIFT_PEERS. */
#include "base/error.h"
#include "base/heap.h"
#include "net/provider/provider.h"

static bool is_listed_peer(const tl_endpoint *endpoint) {
    const char *list = tl_variable("TENSORLIFT_PEERS");
    bool is_listed = false;
    while (list && !is_listed && *(list += strspn(list, ", \t\n"))) {
        size_t size = strcspn(list, ", \t\n");
        char *url = tl_format("%s%.*s", tl_is_url(list) ? "" : "http://", (int)size, list);
        char *origin = url ? tl_origin_of(endpoint->curl, url) : NULL;
        is_listed = origin && strcmp(origin, endpoint->origin) == 0;
        free(origin);
        free(url);
        list += size;
    }
    return is_listed;
}

static tl_status open_endpoint(tl_endpoint *endpoint, const char *url, tl_error *error) {
    tl_status status = tl_endpoint_set_url(endpoint, tl_concatenate(url, "", ""), "this", error);
    if (status != TL_OK)
        return status;
    tl_builder text = {0};
    tl_build_public_url(&text, url);
    char *shown = tl_build_finish(&text);
    if (!shown)
        return tl_fail_memory(error);
    status = tl_endpoint_set_path(endpoint, shown, strchrnul(strstr(shown, "://") + 3, '/'), error);
    free(shown);
    const char *token = tl_variable("TENSORLIFT_TOKEN");
    if (status == TL_OK && token && !endpoint->user && is_listed_peer(endpoint))
        status =
            tl_copy_secret(&endpoint->authorization, TL_BEARER, token, "TENSORLIFT_TOKEN", error);
    return status;
}

static const char *advise(const tl_endpoint *endpoint, int status) {
    if (endpoint->user)
        return "it refuses the user or the password";
    if (endpoint->authorization)
        return "it refuses TENSORLIFT_TOKEN";
    if (status == 403)
        return endpoint->query[0] ? "the URL's signature may have expired, or be for another file"
                                  : "check the URL, and what the server needs to let you in";
    return "a peer needs TENSORLIFT_TOKEN, and its URL in TENSORLIFT_PEERS";
}

/* Our server lists a folder as nginx does in JSON. Listings in HTML are known by their content. */
static void list(const tl_endpoint *endpoint, tl_page_request *request) {
    static const tl_listing_format format = {
        .file = "", .name = "/name", .size = "/size", .type = "/type"};
    request->format = &format;
    request->prefix = "";
    tl_build_url(&request->url, endpoint, request->folder);
}

const tl_provider tl_http_provider = {
    .open = open_endpoint, .advise = advise, .list = list, .has_encoded_urls = true};
