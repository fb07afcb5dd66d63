/* One remote file, as it was when it was opened. Any number of threads may read it. */
#ifndef TL_NET_OBJECT_H
#define TL_NET_OBJECT_H

#include <sys/uio.h>

#include "net/endpoint.h"
#include "net/http/response.h"

/* A URL that has the object. */
typedef struct tl_redirect {
    struct tl_redirect *previous;
    bool is_same_origin; /* No redirect on the way to it has left the endpoint's origin. */
    char url[];
} tl_redirect;

typedef struct tl_object {
    tl_endpoint *endpoint;
    struct tl_object *next;
    char *path;
    char *url;
    /* Where redirects last led, or NULL. Each one saves a round trip until its signature expires.
     */
    _Atomic(tl_redirect *) cached_redirect;
    /* From the first response. */
    bool is_known;
    bool ignores_ranges;
    bool is_near; /* Our own server has it, and responses at once. */
    uint64_t size;
    tl_validator validator;
    char rdma[sizeof(tl_response){0}.rdma];
    char hint[sizeof(tl_response){0}.commit]; /* The bucket's region, or the repository's commit. */
} tl_object;

/* Lets a caller stop a request that waits. Any thread may ask it. */
typedef struct tl_cancel_check {
    bool (*should_continue)(void *context); /* It may be NULL. */
    void *context;
} tl_cancel_check;

/* A range to be read. */
typedef struct tl_fetch {
    tl_object *object;
    uint64_t offset;
    size_t size;
    const struct iovec *vectors;
    tl_cancel_check cancel_check;
    bool wants_rdma;
    tl_error *error; /* It may be shared with other fetches of the same thread. */
    /* The outcome. */
    tl_status status;
    size_t done;
    size_t written;           /* The part of that which came by RDMA. */
    const char *rdma_refusal; /* Why a server that offers RDMA sent a body. It is static. */
} tl_fetch;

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
