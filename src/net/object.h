/* Opening and reading one remote file. Any number of threads may read it. */
#ifndef TL_NET_OBJECT_H
#define TL_NET_OBJECT_H

#include "net/http/get.h"

/* Reads the first bytes of the file at `path`, which starts with the endpoint's folder, and learns
 * what it is. It fills `start` as far as the file goes. The endpoint owns the object. */
tl_status tl_object_open(tl_endpoint *endpoint, const char *path, struct iovec start,
                         tl_cancel_check cancel_check, tl_object **object, tl_error *error);
void tl_objects_free(tl_object *first);

/* Reads exactly `size` bytes. */
tl_status tl_object_read(tl_object *object, void *bytes, size_t size, uint64_t offset,
                         tl_cancel_check cancel_check, tl_error *error);

/* Each response is checked when it starts. This finds a file that was overwritten while the last
 * ones were being sent, and fails with TL_ERROR_CHANGED. */
tl_status tl_object_check(tl_object *object, tl_cancel_check cancel_check, tl_error *error);

/* Whether a change that keeps the size would show. */
static inline bool tl_object_has_validator(const tl_object *object) {
    return object->validator.tag[0] || object->validator.date[0];
}

#endif
