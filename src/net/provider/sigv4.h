/* AWS Signature Version 4, for S3 and the stores that speak its protocol.
 *
 * libcurl can sign too, but before 7.86 it leaves the x-amz headers out, and from 8.14 on it
 * refuses to sign a path that is sent as it is, which a key with "." or ".." in it needs. */
#ifndef TL_NET_PROVIDER_SIGV4_H
#define TL_NET_PROVIDER_SIGV4_H

#include <time.h>

#include "net/provider/provider.h"

typedef struct tl_sigv4_input {
    const tl_keys *keys;
    const char *region;
    const char *method;
    const char *origin; /* "scheme://host:port" in lower case. */
    const char *target; /* A path with any query. */
    bool has_body;      /* It stays unsigned, since hashing it is slower than sending it. */
    time_t now;
} tl_sigv4_input;

/* Returns false if memory runs out or OpenSSL fails. Free the request then too. */
bool tl_sigv4_sign(const tl_sigv4_input *input, tl_signed_request *request);

/* A provider's `sign`, but for the region. It leaves a request alone without an access key. */
bool tl_sigv4_sign_for(const tl_endpoint *endpoint, const tl_keys *keys, const char *region,
                       tl_request_summary summary, tl_signed_request *request);

#endif
