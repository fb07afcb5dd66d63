#include "net/object.h"

#include "base/error.h"
#include "base/heap.h"
#include "net/http/session.h"

tl_status tl_object_read(tl_object *object, void *bytes, size_t size, uint64_t offset,
                         tl_cancel_check cancel_check, tl_error *error) {
    if (size == 0)
        return TL_OK;
    tl_fetch fetch = {object,       offset,        size, &(struct iovec){bytes, size},
                      cancel_check, .error = error};
    tl_session *session = NULL;
    if (tl_session_submit(&session, &fetch))
        tl_session_reap(session, true);
    tl_session_give_back(session);
    return fetch.status;
}

tl_status tl_object_check(tl_object *object, tl_cancel_check cancel_check, tl_error *error) {
    /* S3 and the Hub never change the bytes behind a response. */
    if (object->endpoint->kind != TL_ENDPOINT_PLAIN || !tl_object_has_validator(object))
        return TL_OK;
    return tl_object_read(object, &(char){0}, 1, 0, cancel_check, error);
}

static tl_status probe(tl_object *object, struct iovec start, tl_cancel_check cancel_check,
                       tl_error *error) {
    free(object->url);
    object->url =
        tl_endpoint_url(object->endpoint, object->path + strlen(object->endpoint->folder));
    return object->url
               ? tl_object_read(object, start.iov_base, start.iov_len, 0, cancel_check, error)
               : tl_fail_memory(error);
}

/* The first responses say which region a bucket is in, and which commit a revision means. Asking
 * for the other files by that commit keeps them from being a mix. */
static tl_status probe_first(tl_object *object, struct iovec start, tl_cancel_check cancel_check,
                             tl_error *error) {
    tl_endpoint *endpoint = object->endpoint;
    tl_status status = probe(object, start, cancel_check, error);
    if (object->hint[0] && endpoint->kind == TL_ENDPOINT_S3 && status == TL_ERROR_IO) {
        status = tl_s3_locate(endpoint, endpoint->path, object->hint, error);
        if (status == TL_OK)
            status = probe(object, start, cancel_check, error);
    } else if (object->hint[0] && endpoint->kind == TL_ENDPOINT_HUB && status == TL_OK) {
        status = tl_hub_locate(endpoint, endpoint->path, object->hint, error);
    }
    endpoint->is_located = status == TL_OK;
    return status;
}

tl_status tl_object_open(tl_endpoint *endpoint, const char *path, struct iovec start,
                         tl_cancel_check cancel_check, tl_object **result, tl_error *error) {
    tl_object *object = *result = tl_allocate(1, sizeof *object);
    if (!object)
        return tl_fail_memory(error);
    *object = (tl_object){.endpoint = endpoint, .path = tl_concatenate(path, "", "")};
    object->next = atomic_exchange(&endpoint->objects, object);
    if (!object->path)
        return tl_fail_memory(error);
    return (endpoint->is_located ? probe : probe_first)(object, start, cancel_check, error);
}

void tl_objects_free(tl_object *first) {
    for (tl_object *next = NULL; first; first = next) {
        for (tl_redirect *redirect = first->cached_redirect, *previous = NULL; redirect;
             redirect = previous) {
            previous = redirect->previous;
            free(redirect);
        }
        next = first->next;
        free(first->path);
        free(first->url);
        free(first);
    }
}
