#include "net/folder.h"

#include "base/error.h"
#include "base/heap.h"
#include "net/http/call.h"
#include "net/page.h"

enum {
    MOST_PAGES = 200, /* Of about 1,000 names each. */
    QUICK_TRIES = 2,
};

/* <https://host/page>; rel="next". The credentials go with the request, so only its path and query
 * are taken. */
static tl_status take_next_link(const tl_call *call, tl_builder *marker, tl_error *error) {
    static const char relation[] = "rel=\"next\"";
    tl_text links = tl_call_header(call, "Link");
    const char *mark = memmem(links.data, links.size, relation, strlen(relation));
    const char *start = mark ? memrchr(links.data, '<', (size_t)(mark - links.data)) : NULL;
    const char *end = start ? memchr(start, '>', (size_t)(mark - start)) : NULL;
    if (!end)
        return TL_OK;
    char *url = tl_format("%.*s", (int)(end - start - 1), start + 1);
    char *target = url ? tl_target_of(call->endpoint->curl, url) : NULL;
    tl_build_string(marker, call->endpoint->origin);
    tl_build_string(marker, target ? target : "");
    tl_status status =
        target ? TL_OK
               : TL_FAIL(error, TL_ERROR_FORMAT, "the link to the listing's next page is no URL");
    free(target);
    free(url);
    return status;
}

static tl_status request_page(tl_call *call, tl_page_request *request, tl_error *error) {
    tl_call_free(call);
    request->url = (tl_builder){0};
    call->endpoint->provider->list(call->endpoint, request);
    if (request->marker && !request->format->marker) {
        request->url.size = 0;
        tl_build_string(&request->url, request->marker);
    }
    call->url = request->url;
    return tl_call_run(call, error);
}

/* Replaces `*marker` with that of the next page, or NULL. */
static tl_status list_page(tl_call *call, char **marker, tl_file_list *list, tl_error *error) {
    tl_page_request request = {call->path, .marker = *marker};
    tl_status status = request_page(call, &request, error);
    if (status != TL_OK && (status = tl_endpoint_use_hint(call->endpoint, call->response.hint,
                                                          status, error)) == TL_OK)
        status = request_page(call, &request, error);
    tl_builder next = {0};
    if (status == TL_OK) {
        status = tl_page_read(&request, call->reply.data, call->reply.size, list, &next, error);
        if (status == TL_OK && !request.format->marker)
            status = take_next_link(call, &next, error);
        if (status != TL_OK)
            tl_error_prefix_path(error, call->path);
    }
    free(*marker);
    bool has_next = next.size > 0;
    *marker = has_next ? tl_build_finish(&next) : NULL;
    if (!has_next)
        free(next.data);
    return status == TL_OK && has_next && !*marker ? tl_fail_memory(error) : status;
}

static bool is_refusal(const tl_response *response) {
    return response->status > 0 && response->status != 408 && response->status != 429 &&
           (response->status < 500 || response->status == 501);
}

tl_status tl_list_remote_folder(tl_endpoint *endpoint, const char *folder, tl_effort effort,
                                tl_cancel_check cancel_check, tl_file_list *list, tl_error *error) {
    *list = (tl_file_list){0};
    if (!endpoint->provider->list)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "%s: the server lists no folders",
                       tl_show_string(folder).text);
    bool is_quick = effort == TL_EFFORT_QUICK;
    tl_call call = {endpoint, folder, "GET", .most_tries = is_quick ? QUICK_TRIES : 0,
                    .cancel_check = cancel_check};
    char *marker = NULL;
    tl_status status = list_page(&call, &marker, list, error);
    bool cannot_list = status != TL_OK && status != TL_ERROR_CANCELLED &&
                       status != TL_ERROR_MEMORY && is_refusal(&call.response);
    for (int pages = 1; status == TL_OK && marker; pages++)
        status =
            is_quick || pages == MOST_PAGES
                ? TL_FAIL(error, TL_ERROR_FORMAT, "%s: the folder's listing has more than %d pages",
                          tl_show_string(folder).text, pages)
                : list_page(&call, &marker, list, error);
    free(marker);
    tl_call_free(&call);
    tl_file_list_sort(list);
    if (cannot_list && error)
        error->status = TL_ERROR_UNSUPPORTED;
    return cannot_list ? TL_ERROR_UNSUPPORTED : status;
}

tl_status tl_ask_for_hint(tl_endpoint *endpoint, const char *path, tl_cancel_check cancel_check,
                          bool *is_unreachable, tl_error *error) {
    tl_call call = {endpoint, path, "HEAD", .most_tries = QUICK_TRIES,
                    .cancel_check = cancel_check};
    tl_build_url(&call.url, endpoint, path);
    tl_status status = tl_call_run(&call, error);
    *is_unreachable = status == TL_ERROR_IO && !is_refusal(&call.response);
    if (call.response.hint[0] && (status == TL_OK || status == TL_ERROR_NOT_FOUND))
        status = tl_endpoint_use_hint(endpoint, call.response.hint, TL_OK, error);
    tl_call_free(&call);
    return status;
}
