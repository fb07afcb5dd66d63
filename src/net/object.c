#include "net/object.h"

#include "base/error.h"
#include "base/heap.h"
#include "net/session.h"

tl_status tl_object_read(tl_object *object, void *bytes, size_t size, uint64_t offset,
                         tl_watch watch, tl_error *error) {
    if (size == 0)
        return TL_OK;
    tl_fetch fetch = {object, offset, size, &(struct iovec){bytes, size}, watch, .error = error};
    tl_session *session = NULL;
    if (tl_session_submit(&session, &fetch))
        tl_session_reap(session, true);
    tl_session_give_back(session);
    return fetch.status;
}

tl_status tl_object_check(tl_object *object, tl_watch watch, tl_error *error) {
    /* S3 and the Hub never change the bytes behind an answer. */
    if (object->site->kind != TL_SITE_PLAIN || !tl_object_has_edition(object))
        return TL_OK;
    return tl_object_read(object, &(char){0}, 1, 0, watch, error);
}

static tl_status probe(tl_object *object, struct iovec start, tl_watch watch, tl_error *error) {
    free(object->url);
    object->url = tl_site_url(object->site, object->path + strlen(object->site->folder));
    return object->url ? tl_object_read(object, start.iov_base, start.iov_len, 0, watch, error)
                       : tl_fail_memory(error);
}

/* The first answers say which region a bucket is in, and which commit a revision means. Asking for
 * the other files by that commit keeps them from being a mix. */
static tl_status probe_first(tl_object *object, struct iovec start, tl_watch watch,
                             tl_error *error) {
    tl_site *site = object->site;
    tl_status status = probe(object, start, watch, error);
    if (object->hint[0] && site->kind == TL_SITE_S3 && status == TL_ERROR_IO) {
        status = tl_s3_locate(site, site->path, object->hint, error);
        if (status == TL_OK)
            status = probe(object, start, watch, error);
    } else if (object->hint[0] && site->kind == TL_SITE_HUB && status == TL_OK) {
        status = tl_hub_locate(site, site->path, object->hint, error);
    }
    site->is_settled = status == TL_OK;
    return status;
}

tl_status tl_object_open(tl_site *site, const char *path, struct iovec start, tl_watch watch,
                         tl_object **result, tl_error *error) {
    tl_object *object = *result = tl_allocate(1, sizeof *object);
    if (!object)
        return tl_fail_memory(error);
    *object = (tl_object){.site = site, .path = tl_concatenate(path, "", "")};
    object->next = atomic_exchange(&site->objects, object);
    if (!object->path)
        return tl_fail_memory(error);
    return (site->is_settled ? probe : probe_first)(object, start, watch, error);
}

void tl_objects_free(tl_object *first) {
    for (tl_object *next = NULL; first; first = next) {
        for (tl_way *way = first->shortcut, *earlier = NULL; way; way = earlier) {
            earlier = way->earlier;
            free(way);
        }
        next = first->next;
        free(first->path);
        free(first->url);
        free(first);
    }
}
