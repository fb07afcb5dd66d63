#include "net/object.h"

#include "base/error.h"
#include "base/heap.h"
#include "net/http/request.h"
#include "net/http/session.h"

tl_status tl_object_read(tl_object *object, void *bytes, size_t size, uint64_t offset,
                         tl_cancel_check cancel_check, tl_error *error) {
    if (size == 0)
        return TL_OK;
    tl_get get = {object, offset, size, &(struct iovec){bytes, size}, cancel_check, .error = error};
    tl_session *session = NULL;
    if (tl_session_submit(&session, &get))
        tl_session_reap(session, true);
    tl_session_give_back(session);
    return get.status;
}

tl_status tl_object_check(tl_object *object, tl_cancel_check cancel_check, tl_error *error) {
    if (object->endpoint->provider->has_atomic_reads || !tl_object_has_validator(object))
        return TL_OK;
    return tl_object_read(object, &(char){0}, 1, 0, cancel_check, error);
}

static tl_status probe(tl_object *object, struct iovec start, tl_cancel_check cancel_check,
                       tl_error *error) {
    tl_builder text = {0};
    tl_build_url(&text, object->endpoint, object->path);
    char *url = tl_build_finish(&text);
    object->location = url ? tl_location_create(url, true, object->cached) : NULL;
    free(url);
    if (!object->location)
        return tl_fail_memory(error);
    object->cached = object->location;
    return tl_object_read(object, start.iov_base, start.iov_len, 0, cancel_check, error);
}

static tl_status probe_first(tl_object *object, struct iovec start, tl_cancel_check cancel_check,
                             tl_error *error) {
    tl_endpoint *endpoint = object->endpoint;
    tl_status outcome = probe(object, start, cancel_check, error);
    tl_status status = tl_endpoint_use_hint(endpoint, object->hint, outcome, error);
    if (status == TL_OK && outcome != TL_OK)
        status = probe(object, start, cancel_check, error);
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
        for (tl_location *previous = NULL; first->cached; first->cached = previous) {
            previous = first->cached->previous;
            free(first->cached);
        }
        next = first->next;
        free(first->path);
        free(first);
    }
}
