/* A remote file as it was when it was opened, and a range of it that is to be read. */
#ifndef TL_NET_HTTP_GET_H
#define TL_NET_HTTP_GET_H

#include <sys/uio.h>

#include "net/http/response.h"
#include "net/provider/provider.h"
#include "os/cancel.h"

/* A URL that has the object. */
typedef struct tl_location {
    struct tl_location *previous;
    bool is_same_origin; /* No redirect on the way to it has left the endpoint's origin. */
    char url[];
} tl_location;

typedef struct tl_object {
    tl_endpoint *endpoint;
    struct tl_object *next;
    char *path;
    tl_location *location; /* The one that the provider gives. */
    /* That, or where redirects last led, which saves a round trip until its signature expires. */
    _Atomic(tl_location *) cached;
    atomic_bool is_direct; /* The origin sends its bytes, so no redirect can be bound to a range. */
    /* From the first response. */
    bool is_known;
    bool ignores_ranges;
    bool is_near; /* Our own server has it, and responds at once. */
    uint64_t size;
    tl_validator validator;
    char rdma[sizeof(tl_response){0}.rdma];
    char hint[sizeof(tl_response){0}.hint];
    char linked_tag[sizeof(tl_response){0}.linked_tag];
    char head_tag[sizeof(tl_response){0}.linked_tag]; /* Some mirrors send no ETag with a range. */
} tl_object;

/* A range to be read, in as many requests as that takes. */
typedef struct tl_get {
    tl_object *object;
    uint64_t offset;
    size_t size;
    const struct iovec *vectors;
    tl_cancel_check cancel_check;
    bool wants_rdma;
    tl_error *error; /* It may be shared with other GETs of the same thread. */
    /* The outcome. */
    tl_status status;
    size_t done;
    size_t written;           /* The part of that which came by RDMA. */
    const char *rdma_refusal; /* Why a server that offers RDMA sent a body. It is static. */
} tl_get;

#endif
