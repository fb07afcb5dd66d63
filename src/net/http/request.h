/* Where a request goes, and what it may carry there. We follow redirects ourselves, so that one
 * rule covers every kind of credential: none leaves the endpoint's origin. */
#ifndef TL_NET_HTTP_REQUEST_H
#define TL_NET_HTTP_REQUEST_H

#include "net/http/get.h"

/* A libcurl handle, and the chain of redirects that it is following. */
typedef struct tl_http_request {
    const tl_curl *curl;
    tl_curl_easy *easy;
    tl_curl_list *headers;
    char message[TL_CURL_ERROR_SIZE];
    tl_endpoint *endpoint;
    const char *path;            /* For messages. */
    const tl_keys *keys;         /* Those that it was sent with, or NULL. */
    tl_object *object;           /* NULL unless it is for a range. */
    const tl_location *location; /* Where it goes. */
    tl_location *cached;         /* The object's, when the chain began. */
    tl_location *redirect;       /* Our own. NULL at the start of a chain. */
    unsigned redirects;
    bool uses_cache; /* The chain began where an earlier one had been redirected to. */
} tl_http_request;

/* Returns a location to be freed, or NULL. */
tl_location *tl_location_create(const char *url, bool is_same_origin, tl_location *previous);

void tl_begin_chain(tl_http_request *request, tl_object *object, bool bypasses_cache);

/* Sets the handle up, but for its callbacks. The summary's URL is ignored, and `extra_header` may
 * be NULL. Returns false without memory. */
bool tl_prepare_request(tl_http_request *request, tl_request_summary summary,
                        const char *extra_header, tl_cancel_check cancel_check);

/* Takes the response's Location as the next URL. Returns why it cannot, or NULL. */
const char *tl_follow_redirect(tl_http_request *request);

/* Lets later requests go straight to where this one was answered. */
void tl_cache_redirect(const tl_http_request *request);

#endif
